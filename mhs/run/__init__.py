"""`mhs run`: a command behind a proxy of its own. See docs/run.md.

    mhs run ── the proxy, on a socket that the keeper has made; passes signals on
     ├─ keeper ── enters the namespaces; cleans up if `mhs run` is killed
     │   └─ the command, in the process group of `mhs run`, so that the terminal treats them as one
     └─ sentinel ── tells which signals went to that whole group

A socket stays in the network namespace in which it was made. So the proxy accepts inside and
connects outside, and the namespace needs no route at all.
"""
