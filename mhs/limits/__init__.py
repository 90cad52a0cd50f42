"""Host limits: the broker that keeps them, and the leases that engines hold."""
