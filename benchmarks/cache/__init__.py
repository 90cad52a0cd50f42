"""The cache: how well it keeps to the RFC, how fast its hits are, and what a crowd costs a site."""


def run(args, work):
    from benchmarks.cache import crowd, hits, suite

    for part in (suite, hits, crowd):
        yield part.measure(args, work)
