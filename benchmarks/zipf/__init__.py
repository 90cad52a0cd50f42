"""A realistic list: a few hosts have most of the URLs, and every packet takes its time."""
