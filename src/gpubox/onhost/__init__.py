"""What runs on the host. It needs only Python 3.8 and its standard library, and imports no other folder of gpubox."""

from __future__ import annotations

# The agent sets these before it imports anything else.
ARCHIVE = ""  # where the host keeps this version of the package, compiled
SOURCES: dict[str, str] = {}  # its files by path, if they came over the link
