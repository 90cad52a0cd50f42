"""Ten million requests over all frontends, under faults. Start reading in section.py."""
