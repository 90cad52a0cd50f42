"""Reading lists of URLs.

list_file   a file or a pipe as bytes, text or numbered lines
read        tells a list's format, and gives its entries
plain       a URL on each line, and aria2's input format
tables      CSV and TSV
json_lines  JSON Lines
parquet     Parquet
markup      XML sitemaps and bookmark exports
options     what the user has said about the lists
schemes     URLs that lack their scheme
columns     a row's other values
feed        entries in slices, without waiting for a slow pipe
"""
