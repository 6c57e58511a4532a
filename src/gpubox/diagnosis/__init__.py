"""Preflight rules and log signatures: pure, and driven by tables."""
