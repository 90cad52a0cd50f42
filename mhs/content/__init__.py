"""What a body says: its charset, its text, its links and its Markdown. No I/O."""
