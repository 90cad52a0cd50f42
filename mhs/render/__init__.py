"""Running a page's scripts in Chromium, while the engine does all the fetching.

values     what a rendering takes and gives
renderer   the way in: it shares tabs out, and renews the browser
blocking   the same for blocking code, in a thread
reading    what `mhs get` and `mhs mcp` have in common
tab        one page, from its HTML to its settled DOM. page.js is its part inside the page
requests   how each request of a page becomes one of the engine
shared     the responses that many pages need
browser    the process and its memory
program    finding it, and its flags
devtools   the protocol
"""
