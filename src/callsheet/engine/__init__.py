"""The scheduler, and the handles through which callers reach it."""
