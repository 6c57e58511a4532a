"""What runs on the host: Python 3.8 or newer, the standard library only, nothing from the other folders.

The controller imports these modules for their signatures, so POSIX-only imports stay inside functions.
"""

from __future__ import annotations

# The agent sets these before it imports anything else.
ARCHIVE = ""  # where the host keeps this version of the package, compiled
SOURCES: dict[str, str] = {}  # its files by path, if they came over the link
