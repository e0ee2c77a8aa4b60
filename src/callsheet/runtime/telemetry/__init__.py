"""Spans and metrics, worked out from committed events on a thread of their own."""
