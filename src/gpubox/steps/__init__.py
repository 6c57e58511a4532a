"""The kinds of step, a file each. A step probes, plans and names a job. It knows no particular engine."""
