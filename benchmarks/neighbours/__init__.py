"""What one hostile client or origin costs another client of the same instance."""
