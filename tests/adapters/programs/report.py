"""A threaded requests script. Arguments: the server's address, and URLs."""

import sys
from concurrent.futures import ThreadPoolExecutor

import requests

import mhs

server, *urls = sys.argv[1:]
with requests.Session() as session, ThreadPoolExecutor(10) as pool:
    session.mount("http://", mhs.adapters.requests.Adapter(server))
    for response in pool.map(session.get, urls):
        print(response.status_code, response.url)
