"""The source of `mhs check PATH`.

checker  reads the files, judges their links to each other, and probes the rest. Start here.
tree     which files there are, which may be read, and which file a link means
reading  one file's links and anchors, in a bounded worker
ignore   the patterns of .mhsignore
"""
