"""Turn a bare GPU machine into a working inference server."""

import sys

from gpubox.aliases import Aliases

__version__ = "0.2.0"

sys.meta_path.append(Aliases())
