"""What is read from a body before it is stored.

base      the contract, and running a page's processors
image     whether it is a whole image, and which
links     a page's links and anchors, or the URLs in a sitemap
markdown  a page's text
offline   a page or a stylesheet, prepared for an offline copy
shells    whether a page is empty until its scripts have run
"""
