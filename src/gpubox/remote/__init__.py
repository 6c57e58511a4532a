"""The only code that knows SSH."""
