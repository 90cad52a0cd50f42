"""For the named tuples that are made for every page."""

# `new_tuple(Facts, values)` takes half the time of `Facts(*values)`, and checks nothing.
new_tuple = tuple.__new__
