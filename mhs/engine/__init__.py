"""Request in, Result out. Only this package imports pycurl."""
