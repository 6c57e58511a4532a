"""The earlier releases, which later ones must keep faith with."""

import subprocess
import sys

from tests.lab.system import CHECKOUT

COMMIT = "e35b6b6"  # 0.1.0
SECOND = "f08d5ef"  # 0.2.0


def unpack(folder, *paths, commit=COMMIT):
    """Put these paths of the release into the folder. It needs a clone with its history."""
    archive = subprocess.run(["git", "archive", commit, *paths], cwd=CHECKOUT, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def program(folder, commit=COMMIT):
    """The command of the release."""
    unpack(folder, "src", "templates", commit=commit)
    return ["env", f"PYTHONPATH={folder}/src", sys.executable, "-m", "gpubox"]
