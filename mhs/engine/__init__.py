"""Request in, Result out. channel.py is the way in, and lifecycle.py shows a request's way."""
