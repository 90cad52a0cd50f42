"""Where a run's bodies are kept. Formats and the ledger reach the files only through a storage.

base         the contract
folder       the storage that is the output folder
s3/          the storage that is a prefix in an object store
file_writer  writes its small files in batches
shards       the large files that many bodies are appended to
drafts       the next versions of listed files, which outlast a crash
sync         which files a power failure may have damaged
lock         the folder's lock, and the layout of its working files
"""
