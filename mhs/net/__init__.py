"""The event loop, buffered sockets and addresses. Nothing here knows HTTP."""
