"""Probe, plan, apply: for one host, and for many side by side."""
