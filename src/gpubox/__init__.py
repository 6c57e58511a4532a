"""Turn a bare GPU machine into a working inference server."""

__version__ = "0.3.0"
