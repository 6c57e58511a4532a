"""The CUDA toolkits that a host has, whoever installed them."""

from __future__ import annotations

import glob
import os
import re
from typing import TypedDict

from ..runtime import commands
from . import nvcc


class Found(TypedDict):
    nvcc: str
    version: str
    architectures: list[int]  # those that it can build for
    proofs: list[nvcc.Proof]
    has_headers: bool  # those that the build needs
    older_compiler: str


def describe(stamp: str, program: str, headers: list[str]) -> Found:
    version = re.search(r"release (\d+\.\d+)", commands.run(program, "--version").text)
    codes = re.findall(r"sm_(\d+)", commands.run(program, "--list-gpu-code").text)
    return {
        "nvcc": program,
        "version": version[1] if version else "0.0",
        "architectures": [int(code) for code in codes],
        "proofs": nvcc.proofs(stamp, program),
        "has_headers": all((nvcc.include_folder(program) / header).exists() for header in headers),
        "older_compiler": nvcc.older_compiler(program),
    }


def find(stamp: str, headers: list[str]) -> list[Found]:
    folders = [*glob.glob("/usr/local/cuda*/bin"), *glob.glob("/opt/cuda*/bin"), *os.get_exec_path()]
    compilers = {os.path.realpath(f"{folder}/nvcc") for folder in folders if os.access(f"{folder}/nvcc", os.X_OK)}
    return [describe(stamp, program, headers) for program in sorted(compilers)]
