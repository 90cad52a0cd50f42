"""libcurl. No code outside this package imports pycurl."""
