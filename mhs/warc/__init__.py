"""WARC files: those of `--format warc`, and the engine's recordings."""
