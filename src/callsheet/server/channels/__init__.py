"""Decisions that come back from a notice: by its link, or by a platform's callback."""
