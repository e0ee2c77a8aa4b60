"""Notices of approvals, and the outbox that delivers them. Nothing here needs the server's libraries."""
