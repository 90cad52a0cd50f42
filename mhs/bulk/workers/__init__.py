"""Work items in, records out. Fetcher and Cluster both offer `mhs.bulk.model.Fetching`.

fetcher      with one client, in this process
links        the verdict on a link, from the headers alone
robots       what robots.txt allows a fetcher
cluster      with a fetcher on each Dask worker: the driver's side
dask_worker  the worker's side
"""
