"""`mhs mcp`: tools with which an agent reads the web, over the Model Context Protocol.

Start with tools.py. A call goes from there to reader.py, which fetches through an ordinary client
and has converter.py read the wanted part of the body. pages.py keeps the body for further calls.
answers.py words what the model gets, and failures.py what it gets when a page can't be read.
"""
