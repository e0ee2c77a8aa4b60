"""The HTTP API, and what is served beside it. It needs the 'server' extra."""
