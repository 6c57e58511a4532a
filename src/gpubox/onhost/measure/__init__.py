"""Timing the server: `bench` and `tune`."""
