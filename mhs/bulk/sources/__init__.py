"""What a run has to fetch. Each source offers `mhs.bulk.model.Source`.

url_list    that of `mhs fetch`: the entries of a list, less those that are done
lists/      from the bytes of a list to its entries
finished    the URLs that earlier runs have done, for passing them quickly
crawl/      those of `mhs crawl` and `mhs check`
files/      that of `mhs check` for local files
sitemaps    the sitemaps that a source has yet to read
lost_pages  the pages whose shard never reached an object store
"""
