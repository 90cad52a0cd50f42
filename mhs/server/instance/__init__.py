"""An instance process: one loop, one engine, and the frontends."""
