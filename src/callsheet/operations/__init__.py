"""Each command and query, once, with who may use it."""
