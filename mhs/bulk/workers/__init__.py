"""Work items in, outcomes out. Fetcher, Processes and Cluster offer `mhs.bulk.model.Fetching`.

fetcher      with one client, in this process: which item starts when
tasks        what one call for an item is, and what may follow it
downloads    the task that receives a body
checks       the tasks that store nothing: checking a link, or only searching its body
records      from a result to its record
pipeline     what follows: processors, format and storage
rendering    the step of the pipeline that runs a page in the browser
batches      sending small bodies to the bounded workers several at a time
options      an item's request options
protocol     what a run and its workers say to each other, and a worker's loop
sharder      sharing the hosts out among several workers
processes    with fetchers in this process and its children
child        the transport to one of those children
cluster      with a fetcher on each Dask worker: the driver's side
dask_worker  the worker's side
"""
