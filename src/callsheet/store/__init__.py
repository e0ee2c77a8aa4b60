"""Snapshot, event log and payloads in SQL."""
