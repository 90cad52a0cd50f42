"""The output folder.

folder       its lock, and the layout of its working files
names        a URL's id, and the name of its file
manifest     a line for each URL
bodies       checks finished bodies, and keeps them as a tree of files
validators   notes a body's ETag and date, for a later refresh
markdown     keeps bodies as a tree of Markdown files
file_writer  writes that tree's small files
warc         keeps bodies as WARC records instead, with the HTTP messages of warc_messages
webdataset   keeps bodies as samples in tar files
shards       the large files that those two append to, and their repair after a kill
"""
