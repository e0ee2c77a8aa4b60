"""The loop and its commits: what runs next, who owns it, and what is written."""
