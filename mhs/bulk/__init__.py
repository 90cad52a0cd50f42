"""The work behind `mhs fetch`: from a list of URLs to files. Not a public interface.

source, lists, tables   bytes to lines to entries
names                   an entry's identity and its place in the folder
run                     one run: skips what is done, feeds a fetcher, writes the manifest
fetcher                 jobs in, records out, on this machine (hosts, robots, parts, store)
cluster                 the same interface, with a fetcher on each Dask worker (lane)
"""
