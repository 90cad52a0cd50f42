"""Writing a body to a file, for the clients' `download` and for `mhs fetch`.

sink         the sinks that write: to an open file, or to a partial file that is renamed when whole
resume       a partial file that a later request continues by Range
digests      the checksums of a file, made while it grows
mirrors      one file from several mirrors or in several ranges. It is built from the next three.
pieces       which mirror is asked for which range
version      which responses belong to the same version of a file
sparse       a partial file with gaps, and its record on disk
destination  the caller's path or open file
job          `download` itself, in steps that either client runs
in_asyncio   running those steps without blocking an event loop
"""

MOST_SPLIT = 64  # requests at once for one file
