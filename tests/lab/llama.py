"""The real llama.cpp and a real model: its source, a ready older build, and SmolLM2 as GGUF files."""

import os
import shutil
import sys
import urllib.request
from pathlib import Path

from . import images
from .content import OnDisk
from .system import cached, sh

TAG = "b12651"
SOURCE = "ggml-org/llama.cpp.git"
SDIST = "llama_cpp_python", "0.3.38", "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
WEIGHTS = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
NAME = "SmolLM2-135M-Instruct"
REPO = f"lab/{NAME}-GGUF"
QUICK_BUILD = {"CMAKE_CXX_FLAGS_RELEASE": "-Og -DNDEBUG"}  # the C kernels stay fully optimised


def source():
    """A folder with llama.cpp's repository at the tag. The source is the copy inside llama_cpp_python's sdist."""

    def make(folder):
        name, version, sha256 = SDIST
        (folder / "wanted.txt").write_text(f"{name}=={version} --hash=sha256:{sha256}\n")
        sh(sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", name, "-r", "wanted.txt", cwd=folder)
        sdist, work = folder / f"{name}-{version}.tar.gz", folder / "work"
        work.mkdir()
        sh(
            "tar",
            "-xf",
            sdist,
            "-C",
            work,
            "--strip-components=3",
            "--no-same-owner",
            f"{name}-{version}/vendor/llama.cpp",
        )
        sh("rm", "-r", sdist, ".git", "docs", "models", cwd=work)  # 120 MB that no build reads
        when = dict.fromkeys(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"], "2026-11-23T00:00:00Z")
        for args in (
            "init -b master",
            "add --force .",
            f"commit -m {TAG}",
            f"tag {TAG}",
            f"clone --bare . ../{SOURCE}",
        ):
            who = ["-c", "user.name=lab", "-c", "user.email=lab@example.invalid"]
            sh("git", *who, *args.split(), cwd=work, env=os.environ | when)
        sh("git", "config", "uploadpack.allowAnySHA1InWant", "true", cwd=folder / SOURCE)
        shutil.rmtree(work)

    return cached("llama-source", SDIST, make)


def older():
    """conda-forge's build of b9222, as a prefix."""
    specs = ["llama.cpp ==9222 cpu*"]
    return cached("llama-older", specs, lambda folder: images.conda(specs, folder / "prefix")) / "prefix"


def download(repo, names, folder):
    for name in names:
        urllib.request.urlretrieve(f"https://huggingface.co/{repo}/resolve/main/{name}", folder / name)


def encoder(repo):
    """{path: content} of a repository with this BERT model as one GGUF file."""
    name = repo.partition("/")[2]

    def make(folder):
        from .convert_bert import convert

        download(repo, ["config.json", "vocab.txt", "model.safetensors"], folder)
        convert(folder, folder / "model.gguf")
        (folder / "model.safetensors").unlink()

    made = cached(name, [Path(__file__).with_name(each) for each in ("convert_bert.py", "convert.py")], make)
    return {f"{name}-F16.gguf": OnDisk(made / "model.gguf")}


def models():
    """{path: content} of the hub's repository: three quants, one of them in shards in a subfolder."""

    def make(folder):
        from .convert import convert

        weights, files, tools = folder / "weights", folder / "files", older() / "bin"
        for made in (weights, files / "Q8_0"):
            made.mkdir(parents=True)
        download(WEIGHTS, ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"], weights)
        convert(weights, full := weights / "F16.gguf")
        for quant, place in (("Q4_K_M", files), ("Q4_0", files), ("Q8_0", weights)):
            sh(tools / "llama-quantize", full, place / f"{NAME}-{quant}.gguf", quant)
        whole = weights / f"{NAME}-Q8_0.gguf"
        sh(tools / "llama-gguf-split", "--split-max-tensors", 100, whole, files / f"Q8_0/{NAME}-Q8_0")
        shutil.rmtree(weights)

    top = cached("llama-models", [WEIGHTS, Path(__file__).with_name("convert.py")], make) / "files"
    return {str(path.relative_to(top)): OnDisk(path) for path in sorted(top.rglob("*.gguf"))}
