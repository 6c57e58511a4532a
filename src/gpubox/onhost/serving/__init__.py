"""The server: its releases, its key, its logs, and changing it."""
