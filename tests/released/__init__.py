"""What programs written against a released mhs rely on. These tests pass on that release too.

They use only documented imports, the installed commands and sockets, so no move of an internal
module touches them. They allow additions: new names, optional arguments, flags, keys and fields.

They hold only what the user docs promise. A change that fails one breaks somebody's program, and
needs an upgrade step in CHANGELOG.md. What a release has stored must always open.
"""
