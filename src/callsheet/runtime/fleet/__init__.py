"""Running nodes with `queue:` on executor processes. The broker only carries pointers into the database."""
