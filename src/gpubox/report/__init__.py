"""One stream of events, shown as bars, plain lines or JSON."""
