"""The lab's two signed apt repositories, with stand-ins for NVIDIA's and Ubuntu's GPU packages."""

import shutil
import tempfile
from pathlib import Path

from . import images
from .system import HERE, cached, sh, write

NVIDIA_PATH = "compute/cuda/repos/ubuntu2404/x86_64"
KEYRING = "cuda-keyring_1.1-1_all.deb"
VERSION = "580.178.04"
MODULE = f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {VERSION}  Release Build\n"
DRIVER = [
    "linux-modules-nvidia-580-server-generic",
    "nvidia-headless-no-dkms-580-server",
    "nvidia-utils-580-server",
    "libnvidia-compute-580",
]
OPEN_DRIVER = ["linux-modules-nvidia-580-server-open-generic", "nvidia-headless-no-dkms-580-server-open"]
NEW_KERNEL = ["linux-image-6.8.0-99-generic", "linux-modules-extra-6.8.0-99-generic"]
# A guest has these parts of the toolkit from the start, and the package links to them, which keeps apt quick.
LARGE_PROGRAMS = ["nvvm/bin/cicc", "bin/ptxas", "bin/nvlink", "bin/cudafe++", "bin/nvdisasm"]
HEADERS = {"libcublas-dev-12-8": ["cublas_v2.h", "cublasLt.h"], "cuda-nvml-dev-12-8": ["nvml.h"]}
PREINSTALLED = "/usr/lib/lab/cuda"


def keys():
    """An archive signing key, a certificate authority, and the users' SSH key."""

    def make(folder):
        (folder / "gnupg").mkdir(mode=0o700)
        gpg(folder, "--passphrase", "", "--quick-generate-key", "gpubox lab", "rsa3072", "sign", "never")
        gpg(folder, "--output", folder / "archive.gpg", "--export")
        sh(
            *"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650".split(),
            *["-subj", "/CN=gpubox lab", "-addext", "keyUsage=keyCertSign", "-keyout", "ca.key", "-out", "ca.crt"],
            cwd=folder,
        )
        sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", folder / "id_ed25519")

    return cached("keys", [], make)


def gpg(folder, *args):
    sh("gpg", "--homedir", folder / "gnupg", "--batch", "--yes", *args)
    sh("gpgconf", "--homedir", folder / "gnupg", "--kill", "all")


def deb(into, name, version="1.0-1", files=None, tree=None, **fields):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        control = {"Package": name, "Version": version, "Architecture": "all", "Maintainer": "Ubuntu", **fields}
        text = "".join(f"{key}: {value}\n" for key, value in control.items()) + "Description: lab stand-in\n"
        conffiles = "".join(f"{path}\n" for path in files or {} if path.startswith("/etc/"))
        write(root, {"DEBIAN/control": text, "DEBIAN/conffiles": conffiles, **(files or {})})
        if tree:
            add_toolkit(tree, root / "usr/local/cuda-12.8")
        sh("dpkg-deb", "-Zzstd", "-z1", "--root-owner-group", "--build", root, into)


def add_toolkit(tree, folder):
    shutil.copytree(tree, folder, symlinks=True, ignore=shutil.ignore_patterns("thrust", "cub", "cuda"))
    for name in LARGE_PROGRAMS:
        (folder / name).unlink()
        (folder / name).symlink_to(f"{PREINSTALLED}/{name}")


def sign(folder, **fields):
    options = [f"-oAPT::FTPArchive::Release::{key}={value}" for key, value in fields.items()]
    (folder / "Release").write_text(sh("apt-ftparchive", *options, "release", ".", cwd=folder))
    gpg(keys(), "--output", folder / "InRelease", "--clearsign", folder / "Release")


def keyring(into, system_folder="ubuntu2404"):
    url = f"https://developer.download.nvidia.com/compute/cuda/repos/{system_folder}/x86_64/"
    key = "/usr/share/keyrings/cuda-archive-keyring.gpg"
    files = {
        key: (keys() / "archive.gpg").read_bytes(),
        f"/etc/apt/sources.list.d/cuda-{system_folder}-x86_64.list": f"deb [signed-by={key}] {url} /\n",
        "/etc/apt/preferences.d/cuda-repository-pin-600": "Package: *\nPin: release l=NVIDIA CUDA\nPin-Priority: 600\n",
    }
    deb(into, "cuda-keyring", "1.1-1", files)


def nvidia():
    """A flat repository. It also offers a newer build of the guest's driver, as NVIDIA's does."""

    def make(folder):
        keyring(folder)
        deb(folder, "cuda-nvcc-12-8", "12.8.93-1", tree=images.toolkit())
        parts = ["cuda-cudart-dev-12-8", "cuda-nvtx-12-8", "cuda-cccl-12-8", "cuda-driver-dev-12-8", "libcublas-12-8"]
        for part in parts:
            deb(folder, part)
        for part, headers in HEADERS.items():
            deb(folder, part, files={f"/usr/local/cuda-12.8/targets/x86_64-linux/include/{h}": "" for h in headers})
        deb(folder, "cuda-toolkit-12-8", "12.8.1-1", Depends=", ".join(["cuda-nvcc-12-8", *HEADERS, *parts]))
        deb(folder, "libnvidia-compute-580", f"{VERSION}-1ubuntu1")
        deb(folder, "libcuda1", VERSION)
        deb(folder, "nvidia-driver-pinning-580")
        deb(folder, "libnvidia-container1")
        deb(folder, "nvidia-container-toolkit", Depends="libnvidia-container1")
        (folder / "Packages").write_text(sh("apt-ftparchive", "packages", ".", cwd=folder))
        sign(folder, Label="NVIDIA CUDA", Origin="NVIDIA")

    return cached("nvidia", [Path(__file__), keys() / "archive.gpg", images.toolkit().parent.name], make)


def ubuntu(suite):
    """Debian's real packages under the name noble, with the driver's stand-ins."""
    image = images.debian(suite)

    def make(folder):
        pool, extra = folder / "pool", folder / "pool/extra"  # a bare guest has those of pool/ itself
        extra.mkdir(parents=True)
        (folder / "debs").symlink_to(image / "debs")
        version = f"{VERSION}-0ubuntu0.24.04.1"
        smi = (HERE / "standins/nvidia-smi.sh").read_text()
        deb(pool, "linux-image-generic")
        deb(pool, "linux-generic", Depends="linux-image-generic (= 1.0-1)")
        # The archive has moved on to a newer kernel, whose network drivers come only with the kernel's metapackage.
        for name in NEW_KERNEL:
            deb(extra, name)
        deb(extra, "linux-image-generic", "2.0-1", Depends=", ".join(NEW_KERNEL))
        deb(extra, "linux-generic", "2.0-1", Depends="linux-image-generic (= 2.0-1)")
        deb(extra, DRIVER[0], f"{version}+1", {"/usr/lib/lab/nvidia.ko": MODULE}, Depends=NEW_KERNEL[0])
        deb(pool, DRIVER[0], version, {"/usr/lib/lab/nvidia.ko": MODULE})
        deb(pool, DRIVER[1], version, Depends=DRIVER[3])
        deb(pool, DRIVER[2], version, {"/usr/bin/nvidia-smi": smi}, Depends=DRIVER[3])
        deb(pool, DRIVER[3], version, {"/usr/lib/lab/nvml": VERSION})
        opened = MODULE.replace("x86_64 Kernel Module", "Open Kernel Module for x86_64")
        deb(extra, OPEN_DRIVER[0], version, {"/usr/lib/lab/nvidia.ko": opened})
        deb(extra, OPEN_DRIVER[1], version, Depends=DRIVER[3])
        index = (image / "Packages").read_text() + sh("apt-ftparchive", "packages", "pool", cwd=folder)
        write(folder, {"dists/noble/main/binary-amd64/Packages": index})
        sign(folder / "dists/noble", Suite="noble", Codename="noble", Components="main", Architectures="amd64")

    inputs = [Path(__file__), HERE / "standins/nvidia-smi.sh", keys() / "archive.gpg", image / "Packages"]
    return cached(f"ubuntu-{suite}", inputs, make)
