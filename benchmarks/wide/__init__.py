"""Thousands of hosts with one page each, behind a name server with the real web's delays."""
