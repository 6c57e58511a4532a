"""Finding how an nvcc compiles on this system: with which g++, and with which flags."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path
from typing import TypedDict

from ..runtime import commands, files, stamps
from ..runtime.errors import Failure
from ..runtime.meter import meter
from .machine import toolchain

PROGRAM = "#include <cmath>\n__global__ void twice(float *x) { x[0] *= 2; }\nint main() { twice<<<1, 1>>>(0); }\n"
CXX = "/usr/bin/c++"


class Proof(TypedDict):
    """An nvcc has been seen to compile for this architecture, when called in this way."""

    architecture: int
    compiler: str  # the g++ that it has to be given, if any
    flags: list[str]


def include_folder(nvcc: str) -> Path:
    return Path(nvcc).parents[1] / "include"


def older_compiler(nvcc: str) -> str:
    """Name the package and the program of the newest g++ that nvcc takes, if the system's own is newer."""
    limit = re.search(r"#if __GNUC__ > (\d+)", files.read(include_folder(nvcc) / "crt/host_config.h"))
    own = re.search(r"-(\d+)$", os.path.realpath(CXX))
    return f"g++-{limit[1]}" if limit and own and int(own[1]) > int(limit[1]) else ""


def proofs(stamp: str, nvcc: str) -> list[Proof]:
    """Return what this very nvcc, with this C++ compiler, has been seen to do."""
    compilers = toolchain(nvcc, CXX)
    found: list[Proof] = []
    for record in stamps.of_step(stamp):
        compiler = record.get("compiler", "")
        is_compiler_gone = compiler and not os.path.exists(compiler)
        if nvcc in compilers and compilers.items() <= record.items() and not is_compiler_gone:
            found.append(Proof(architecture=record["architecture"], compiler=compiler, flags=record.get("flags", [])))
    return found


def try_compiling(nvcc: str, proof: Proof) -> commands.Result:
    options = [f"-arch=sm_{proof['architecture']}", *proof["flags"]]
    if proof["compiler"]:
        options += ["-ccbin", proof["compiler"]]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "check.cu").write_text(PROGRAM)
        return commands.run(nvcc, *options, f"{folder}/check.cu", "-o", f"{folder}/check", seconds=300)


def prove(stamp: str, nvcc: str, architecture: int, fix: str) -> None:
    """Compile a small program, adding only the options that nvcc's errors call for. Stamp the way that worked."""
    meter.progress(f"compiling a small sm_{architecture} program")
    proof = Proof(architecture=architecture, compiler="", flags=[])
    result = try_compiling(nvcc, proof)
    if "unsupported GNU version" in result.text and older_compiler(nvcc):
        proof["compiler"] = f"/usr/bin/{older_compiler(nvcc)}"
        result = try_compiling(nvcc, proof)
    if "exception specification is incompatible" in result.text:
        # From glibc 2.41, math.h declares functions that CUDA's headers declare otherwise. System headers may do so.
        proof["flags"] = ["-isystem", str(include_folder(nvcc))]
        result = try_compiling(nvcc, proof)
    if result.code:
        error = next((line for line in result.lines if re.search(r"\b(error|fatal)\b", line)), result.text)
        raise Failure(f"{nvcc} cannot compile a small sm_{architecture} program: {error}", fix, [error])
    files.store(stamp, {**proof, **toolchain(nvcc, CXX)})
