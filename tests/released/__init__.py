"""What programs written against a released mhs rely on. These tests pass on that release too.

They use only documented imports, the installed commands and sockets, so no move of an internal
module touches them. They allow additions: new names, optional arguments, flags, keys and fields.

When something new is released, add a row to the table that it belongs in. Don't change or remove
a row: a failure here means that somebody's program would break.
"""
