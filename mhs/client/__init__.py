"""The Python clients.

A back end (`remote`: a server, `local`: an engine in this process) works on an mhs loop. A front
(`blocking`, `aio`) runs that loop and offers the methods. Any front goes with any back end.

calls                  what fronts and back ends share
arguments              the keyword arguments of the methods
buffered, reply        a body that waits for its reader: `stream`, and a blocking `download`
queue, cookies         the parts of `queue` and of the cookie methods that both fronts use
driver                 runs a back end for any number of threads
blocking_calls         calls on a driver, for `blocking` and for the commands
handshake, connection  how `remote` reaches an instance, and talks to it
download               the method `download`, in steps that either front runs
admin                  reading the admin port
"""
