"""What starts runs other than a direct request: cron, webhooks and free text. It needs no web library."""
