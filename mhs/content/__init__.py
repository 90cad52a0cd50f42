"""What a body says: its charset and its text. No I/O."""
