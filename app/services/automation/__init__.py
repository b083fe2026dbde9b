"""What runs unattended: events, the monitor that raises them, webhooks and policies."""
