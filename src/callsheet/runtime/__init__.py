"""The threads and connections that drive runs."""
