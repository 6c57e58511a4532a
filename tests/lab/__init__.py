"""A real systemd guest and the servers it talks to. See docs/lab.md."""
