"""What runs on the host: Python 3.8 or newer, the standard library only, nothing from the other folders.

The controller imports these modules for their signatures, so POSIX-only imports stay inside functions.
"""

from __future__ import annotations

SOURCES: dict[str, str] = {}  # this package's files by path, as the agent received them
