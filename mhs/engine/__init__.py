"""Request in, Result out. channel.py is the way in, and engine.py shows a request's way."""
