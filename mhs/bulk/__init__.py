"""The work behind `mhs fetch`, `mhs crawl` and `mhs check`. Not a public interface.

run       one run: takes items from its agenda, feeds the workers, and brings back the outcomes
listed    the agenda of `mhs fetch`: a list
crawl/    the agendas of `mhs crawl` and `mhs check`
sitemaps  the sitemaps that an agenda has yet to read
finished  the URLs that earlier runs have done, for passing them quickly
ledger    what earlier runs have done, and the lines of this one
tally     how a run stands
input/    from the bytes of a list to entries
workers/  work items in, outcomes out: in processes of this machine, or on a Dask cluster
output/   the folder: its lock, file names, bodies and manifest
hosts     work items that wait for their host
model     the values that pass between these
scratch   a database for what grows with the list
"""
