"""The CUDA toolkits that a host has, whoever installed them."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path
from typing import TypedDict

from ..runtime import commands
from . import cuda


class Found(TypedDict):
    nvcc: str
    version: str
    architectures: list[int]  # those that it can build for
    checked: list[int]  # those that it has been seen to build for
    has_headers: bool  # those that the build needs


def describe(stamp: str, nvcc: str, headers: list[str]) -> Found:
    version = re.search(r"release (\d+\.\d+)", commands.run(nvcc, "--version").text)
    return {
        "nvcc": nvcc,
        "version": version[1] if version else "0.0",
        "architectures": [int(code) for code in re.findall(r"sm_(\d+)", commands.run(nvcc, "--list-gpu-code").text)],
        "checked": cuda.checked(stamp, nvcc),
        "has_headers": all((Path(nvcc).parents[1] / "include" / header).exists() for header in headers),
    }


def find(stamp: str, headers: list[str]) -> list[Found]:
    folders = [*glob.glob("/usr/local/cuda*/bin"), *glob.glob("/opt/cuda*/bin"), *os.get_exec_path()]
    compilers = {os.path.realpath(f"{folder}/nvcc") for folder in folders if os.access(f"{folder}/nvcc", os.X_OK)}
    return [describe(stamp, nvcc, headers) for nvcc in sorted(compilers)]
