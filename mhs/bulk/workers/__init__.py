"""Work items in, outcomes out. Fetcher, Processes and Cluster offer `mhs.bulk.model.Fetching`.

fetcher      with one client, in this process: which item starts when
tasks        what one call for an item is, and what may follow it
downloads    the task that receives a body
mirrored     the task that does so from several mirrors, or in several ranges
checks       the tasks that store nothing: checking a link, or only searching its body
records      from a result to its record
pipeline     what follows: processors, format and storage
options      an item's request options
manners      how much a host is given: behind a Crawl-delay, or after a 429
team         sharing the hosts out among several fetchers
processes    with fetchers in this process and its children
child        one of those children
cluster      with a fetcher on each Dask worker: the driver's side
dask_worker  the worker's side
"""
