"""Command in, Outcome out."""
