"""From a snapshot of the store to the views that callers are given."""
