"""Room for what grows with the list, so that memory does not."""

import sqlite3


def scratch_database(*tables: str) -> sqlite3.Connection:
    """A private database that spills to the temporary folder, and is gone even after a crash."""
    database = sqlite3.connect("", isolation_level=None)
    database.execute("PRAGMA journal_mode = OFF")
    database.execute("PRAGMA cache_size = -32768")  # KiB
    database.execute("BEGIN")  # never committed: nothing has to last
    for table in tables:
        database.execute(f"CREATE TABLE {table}")
    return database
