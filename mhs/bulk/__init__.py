"""The work behind `mhs fetch`: from a list of URLs to files. Not a public interface.

run       one run: skips what is done, feeds the workers, and records what comes back
input/    from the bytes of a list to entries
workers/  work items in, records out: in this process, or on a Dask cluster
output/   the folder: its lock, file names, bodies and manifest
hosts     work items that wait for their host
model     the values that pass between these
scratch   a database for what grows with the list
"""
