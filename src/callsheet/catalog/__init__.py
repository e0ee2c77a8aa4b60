"""The flows that a process has, bound to its code and its configuration."""
