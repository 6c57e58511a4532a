"""The first release, which later ones must keep faith with."""

import subprocess
import sys

from tests.lab.system import CHECKOUT

COMMIT = "e35b6b6"


def unpack(folder, *paths):
    """Put these paths of the release into the folder. It needs a clone with its history."""
    archive = subprocess.run(["git", "archive", COMMIT, *paths], cwd=CHECKOUT, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def program(folder):
    """The command of the release."""
    unpack(folder, "src", "templates")
    return ["env", f"PYTHONPATH={folder}/src", sys.executable, "-m", "gpubox"]
