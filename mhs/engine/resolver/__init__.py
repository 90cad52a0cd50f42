"""A name in, addresses out, on the loop.

libcurl's own resolver has 20 threads and doesn't merge equal names, so ten slow names would delay
all others. It gets the addresses from here instead.
"""

from mhs.engine.resolver.resolver import Resolution, Resolver

__all__ = ["Resolution", "Resolver"]
