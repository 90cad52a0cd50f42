"""The work behind `mhs fetch`, `mhs crawl` and `mhs check`. Not a public interface.

    source -> workers: download -> processors -> format -> storage
       ^                                                      |
       +------------------ outcome -> manifest <--------------+

run          one run: takes items from its source, feeds the workers, and brings back the outcomes
sources/     what is to be fetched: a list, a crawl or a check
workers/     work items in, outcomes out: in processes of this machine, or on a Dask cluster
processors/  what is read from a body, such as its links or its Markdown
formats/     how a body is kept, such as in a file of its own or as a WARC record
storage/     where it is kept
destination  a run's hold on its output: the lock and the manifest. store_destination is for S3
record       one URL's outcome, which is a line of the manifest
manifest     the file of those lines
ledger       what earlier runs have done, and the lines of this one
repair       makes WARC and tar files hold just what the manifest lists
relink       points the links of an offline copy at its files
changes      what a refresh has found added, changed and gone
validators   a body's ETag and date, for a later refresh
names        a URL's id, and the name of its file
stats        how a run stands
hosts        work items that wait for their host
model        the values that pass between these
found        what is looked for in a body, and what is found
body_bound   the default bound on a body that states no length
tokens       recognising one page under URLs that differ in a random token
scratch      a database for what grows with the list
"""
