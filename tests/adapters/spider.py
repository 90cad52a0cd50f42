"""Runs crawls in one process. Takes them pickled on stdin, and pickles their outcomes to stdout.

A crawl is its settings and a list of arguments for `scrapy.Request`. They all run at once.
"""

import pickle
import sys

import scrapy
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.exceptions import StopDownload

QUIET = {"TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False, "LOG_LEVEL": "ERROR"}


class Recorder(scrapy.Spider):
    name = "recorder"

    async def start(self):
        self.crawler.signals.connect(self.on_headers, scrapy.signals.headers_received)
        self.crawler.signals.connect(self.on_bytes, scrapy.signals.bytes_received)
        for number, arguments in enumerate(self.requests):
            self.outcomes.append({})
            meta = arguments.get("meta", {}) | {"number": number, "cookiejar": number}
            yield scrapy.Request(**arguments | {"meta": meta}, errback=self.fail, dont_filter=True)

    def note(self, request, **facts):
        self.outcomes[request.meta["number"]].update(facts)

    def on_headers(self, headers, body_length, request, spider):
        self.note(request, announced=body_length)
        if request.meta.get("stop") == "headers":
            raise StopDownload(fail=False)

    def on_bytes(self, data, request, spider):
        if request.meta.get("stop") == "bytes":
            raise StopDownload(fail=True)

    def parse(self, response):
        facts = {key: getattr(response, key) for key in ("url", "status", "flags", "protocol")}
        facts |= {"headers": dict(response.headers), "kind": type(response).__name__}
        self.note(
            response, body=response.body, timed=response.meta["download_latency"] > 0, **facts
        )

    def fail(self, failure):
        self.note(failure.request, error=failure.type.__name__, message=str(failure.value))


def main():
    crawls, outcomes = pickle.load(sys.stdin.buffer), []
    level = {"LOG_LEVEL": sys.argv[1]} if sys.argv[1:] else {}
    process = AsyncCrawlerProcess(QUIET | level | {"HTTPERROR_ALLOW_ALL": True, "RETRY_TIMES": 1})
    for settings, requests in crawls:
        outcomes.append([])
        spider = type("Spider", (Recorder,), {"custom_settings": settings})
        process.crawl(spider, requests=requests, outcomes=outcomes[-1])
    process.start()
    pickle.dump(outcomes, sys.stdout.buffer)


if __name__ == "__main__":
    main()
