"""The Python clients.

A back end (`remote`: a server, `local`: an engine in this process) works on an mhs loop. A front
(`blocking`, `aio`) runs that loop and offers the methods. Any front goes with any back end.
"""
