"""The sources that follow links.

crawler     that of `mhs crawl`. Start reading here.
rerun       a crawler that repeats only the failures of a finished crawl
checker     that of `mhs check`: a crawl that stores nothing, and tries the links that leave it
scope       which URLs belong to a crawl
bounds      what keeps a crawl from going on for ever
frontier    the URLs that a run has met, and which of them comes next
link_store  the links of each page that is done, kept in the output folder
orphans     the stored pages that nothing links to any more
findings    a check's dead links, and the pages that have them
"""
