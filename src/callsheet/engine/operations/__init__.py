"""What people and programs ask of an engine, each written once for Python, the CLI and the API."""
