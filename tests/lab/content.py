"""What the lab's GitHub, hub and wheel index hold."""

import functools
import hashlib
import io
import random
import shutil
import struct
import zipfile
from pathlib import Path

from .system import HERE, cached, sh, write

MIB = 1 << 20
ENGINE = "plus1998/NInfer-V100-Duo.git"
BRANCHES = {
    "next": ("Hello from the stand-in", "Hello from the next"),
    "broken": ("CRASHES false", "CRASHES not_declared"),
    "crashes": ("CRASHES false", "CRASHES true"),
    "mute": ("MUTE false", "MUTE true"),
}


class Blob:
    """A model file of any size, generated as it is read. No two of its MiB are alike."""

    def __init__(self, size, seed=0):
        self.size = size
        self.filler = random.Random(seed).randbytes(MIB - 16)

    def chunks(self, start=0, end=None):
        end = self.size if end is None else end
        while start < end:
            index, skip = divmod(start, MIB)
            block = b"NINFER\0\3" + struct.pack("<Q", self.size + index) + self.filler
            chunk = block[skip : skip + end - start]
            start += len(chunk)
            yield chunk

    def read(self, end=None):
        return b"".join(self.chunks(0, end))

    @functools.cached_property
    def sha256(self):
        state = hashlib.sha256()
        for chunk in self.chunks():
            state.update(chunk)
        return state.hexdigest()


class Bytes(Blob):
    def __init__(self, data):
        self.size, self.data = len(data), data

    def chunks(self, start=0, end=None):
        view = memoryview(self.data)[start:end]
        return (view[at : at + MIB] for at in range(0, len(view), MIB))


def github():
    """The engine's repository, with a branch per way to go wrong, and a small CUTLASS tarball."""

    def make(folder):
        work = shutil.copytree(HERE / "engine", folder / "work")

        def git(*args):
            sh("git", "-c", "user.name=lab", "-c", "user.email=lab@example.invalid", *args, cwd=work)

        git("init", "-b", "master")
        git("add", ".")
        git("commit", "-m", "engine")
        git("tag", "-a", "v1", "-m", "v1")
        for branch, (old, new) in BRANCHES.items():
            git("checkout", "-b", branch, "master")
            variant = work / "apps/variant.h"
            variant.write_text(variant.read_text().replace(old, new))
            git("commit", "-am", branch)
        git("checkout", "master")
        git("clone", "--bare", ".", folder / ENGINE)
        sh("git", "config", "uploadpack.allowAnySHA1InWant", "true", cwd=folder / ENGINE)
        cmake = "add_library(CUTLASS INTERFACE)\ntarget_include_directories(CUTLASS INTERFACE include)\n"
        files = {f"docs/{n}.bin": random.Random(n).randbytes(20_000) for n in range(50)}
        files |= {"CMakeLists.txt": cmake, "include/cutlass/cutlass.h": "#define CUTLASS_MAJOR 4\n"}
        write(folder / "cutlass-4.4.2", files)
        sh("tar", "--mtime=2026-01-01", "-czf", "cutlass.tar.gz", "cutlass-4.4.2", cwd=folder)

    return cached("github", [HERE / "engine", Path(__file__)], make)


def wheel(name, version, files, requires=()):
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {need}\n" for need in requires)
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py310-none-any\n",
        f"{info}/RECORD": "",
    }
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as out:
        for path, text in files.items():
            out.writestr(zipfile.ZipInfo(path), text)  # with no date, so that its hash is always the same
    return f"{name}-{version}-py310-none-any.whl", archive.getvalue()


def wheels():
    """{index: {file name: bytes}}. The general index has a look-alike and the unrelated fastdeploy."""
    server = {"fastdeploy/entrypoints/openai/api_server.py": (HERE / "standins/api_server.py").read_text()}
    impostor = {"fastdeploy/__init__.py": "raise SystemExit('the wrong fastdeploy')"}
    indexes = {
        "nightly/ixuca": dict([wheel("paddlepaddle_iluvatar", "3.4.0.dev20260326", {"paddle/__init__.py": ""})]),
        "stable/ixuca": dict(
            [
                wheel("fastdeploy_iluvatar_gpu", "2.5.0.dev0", server, ["paddleformers"]),
                wheel("fastdeploy_iluvatar_gpu", "2.4.0.dev0", server, ["paddleformers"]),
                wheel("fastdeploy_iluvatar_gpu", "2.3.0", server, ["fastdeploy"]),
            ]
        ),
        "simple": dict(
            [
                wheel("paddleformers", "1.1.1", {"paddleformers/__init__.py": ""}),
                wheel("fastdeploy", "3.1.1", impostor),
                wheel("fastdeploy_iluvatar_gpu", "2.5.0.dev0+z", impostor),
            ]
        ),
    }
    return {index: {name: Bytes(data) for name, data in files.items()} for index, files in indexes.items()}


class OnDisk(Blob):
    """A real file, or its first `size` bytes."""

    def __init__(self, path, size=None):
        self.path, self.size = path, size or path.stat().st_size

    def chunks(self, start=0, end=None):
        end = self.size if end is None else end
        with self.path.open("rb") as file:
            file.seek(start)
            for at in range(start, end, MIB):
                yield file.read(min(MIB, end - at))
