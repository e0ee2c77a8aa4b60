"""What a running step can reach through its context."""
