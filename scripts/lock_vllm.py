"""Write the lock for a version of vLLM. It needs uv on the PATH, and Python 3.11 or newer:

    python scripts/lock_vllm.py VERSION DATE

No package is newer than DATE. A week after that version's release gives the packages that its makers tested with.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import tomllib

FOLDER = Path(__file__).parent.parent / "src/gpubox/recipes/vllm"
TARGET = ["--python-version=3.12", "--python-platform=x86_64-manylinux_2_35", "--only-binary=:all:"]


def resolve(version: str, date: str) -> list[dict[str, Any]]:
    argv = ["uv", "pip", "compile", "-", "--quiet", "--format=pylock.toml", f"--exclude-newer={date}", *TARGET]
    output = subprocess.run(argv, input=f"vllm=={version}", text=True, stdout=subprocess.PIPE, check=True).stdout
    packages: list[dict[str, Any]] = tomllib.loads(output)["packages"]
    return packages


def line_of(package: dict[str, Any]) -> str:
    """Describe the package's wheel. Of several, a compiled one is taken before one of pure Python."""
    wheel = min(package["wheels"], key=lambda each: each["url"].endswith("-any.whl"))
    name = unquote(wheel["url"].rpartition("/")[2])
    return f"{wheel['hashes']['sha256']} {wheel['size']} {name}\n"


def main(version: str, date: str) -> None:
    header = f"# SHA-256, bytes and name of each wheel. Made by: python scripts/lock_vllm.py {version} {date}\n"
    lines = map(line_of, resolve(version, date))
    (FOLDER / f"vllm-{version}.lock").write_text("".join([header, *lines]))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
