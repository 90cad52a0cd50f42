"""The work behind `mhs fetch`: from a list of URLs to files. Not a public interface.

source, lists, tables       bytes to lines to entries
names                       an entry's identity and its place in the folder
run, manifest, folder       one run: skips what is done, feeds a fetcher, records what comes back
fetcher, hosts, robots      jobs in, records out, on this machine
parts, store, scribe, warc  where bodies go
cluster, lane               the fetcher's interface again, with one on each Dask worker
"""
