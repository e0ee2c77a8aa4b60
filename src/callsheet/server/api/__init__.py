"""The JSON API: thin routes over Engine and RunHandle."""
