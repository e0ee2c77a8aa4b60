"""Runs as callers see them. Nothing here writes."""
