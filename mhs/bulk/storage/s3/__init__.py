"""A prefix in S3, or in a store like it, as a run's storage. It is imported only when it is used.

bucket       the requests, through obstore, and their errors
objects      the storage: shards are filled on the local disk, and uploaded when whole
lease        the lock that keeps a second run out
journal      keeps the manifest in the store, while a run appends to a local copy
work_folder  the temporary folder that has such copies

A prefix has the layout of an output folder, with these working files:

    .mhs/lock          the run's token, written anew every two seconds
    .mhs/open/NAME     marks a shard that may have more than the manifest lists
    .mhs/journal/      what has been appended to the local copies since they were last stored whole
"""
