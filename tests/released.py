"""The first release, which later ones must keep faith with."""

import re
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


def copy_recipes(folder):
    """The release's recipes as somebody's own package, importing from each other and from gpubox."""
    unpack(folder.parent, "src/gpubox/recipes")
    (folder.parent / "src/gpubox/recipes").rename(folder)
    for path in folder.glob("*.py"):
        path.write_text(re.sub(r"gpubox\.recipes(?!\.recipe\b)", folder.name, path.read_text("utf-8")), "utf-8")
