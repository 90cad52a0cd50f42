"""A Scrapy spider. Arguments: the server's address, and URLs."""

import sys

import scrapy
from scrapy.crawler import AsyncCrawlerProcess

server, *urls = sys.argv[1:]


class Catalogue(scrapy.Spider):
    name = "catalogue"
    start_urls = urls

    def parse(self, response):
        print(response.status, response.url)


settings = {"TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False, "LOG_LEVEL": "ERROR"}
handlers = dict.fromkeys(["http", "https"], "mhs.adapters.scrapy.DownloadHandler")
process = AsyncCrawlerProcess(settings | {"DOWNLOAD_HANDLERS": handlers, "MHS_SERVER": server})
process.crawl(Catalogue)
process.start()
