"""Reading lists of URLs.

source  bytes to numbered lines
lists   lines to entries: tells the format, and reads plain lists and JSON Lines
tables  the same for CSV and TSV
feed    entries in slices, without waiting for a slow pipe
"""
