"""The scheduler process, which forks and watches instances."""
