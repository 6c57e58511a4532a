"""Turn a bare GPU machine into a working inference server."""

import sys

from gpubox.aliases import Aliases

__version__ = "0.1.0"

sys.meta_path.append(Aliases())
