"""The routes of schedules, incoming webhooks and free text."""
