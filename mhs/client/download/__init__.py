"""Writing a body to a file, for the clients' `download` and for `mhs fetch`.

sink         the sinks that write: to an open file, or to a partial file that is renamed when whole
resume       a partial file that a later request continues by Range
digests      the checksums of a file, made while it grows
destination  `download` itself: the caller's path or open file
"""
