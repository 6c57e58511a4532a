"""Health checks, the watchdog and alerts."""
