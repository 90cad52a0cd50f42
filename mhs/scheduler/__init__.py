"""The scheduler, which forks and watches instances, and the instance that it forks."""
