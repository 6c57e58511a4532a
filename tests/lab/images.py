"""The parts that come from package registries: a Debian tree with its debs, nvcc and Python."""

import asyncio
import re
import shutil

from .system import cached, sh, write

BASE = "systemd systemd-sysv dbus openssh-server sudo python3 ca-certificates procps iproute2".split()
BASE += ["locales", "python3-apt"]
RUNBOOK = (
    "cmake ninja-build git curl pkg-config pkgconf build-essential g++ gcc logrotate needrestart ffmpeg "
    "libavformat-dev libavcodec-dev libavutil-dev libswscale-dev libswresample-dev libcurl4-openssl-dev haproxy "
    "busybox"
).split()


def debian(suite):
    """root/ has none of the runbook's packages and debs/ has them all.

    Their dependencies stay installed, which takes a bare guest's apt runs from minutes to seconds. For the same
    reason the debs are packed again with zstd.
    """

    def make(folder):
        (folder / "debs").mkdir()
        sh(
            "mmdebstrap",
            "--variant=apt",
            "--include=" + ",".join(BASE + RUNBOOK),
            "--dpkgopt=force-unsafe-io",
            "--dpkgopt=path-exclude=/usr/share/doc/*",
            "--dpkgopt=path-exclude=/usr/share/man/*",
            "--skip=essential/unlink",
            '--aptopt=APT::Keep-Downloaded-Packages "true"',
            f'--customize-hook=cp "$1"/var/cache/apt/archives/*.deb {folder / "debs"}',
            f'--customize-hook=chroot "$1" apt-get purge -y {" ".join(RUNBOOK)}',
            '--customize-hook=chroot "$1" localedef -i zh_CN -f UTF-8 zh_CN.UTF-8',
            suite,
            folder / "root",
        )
        for deb in (folder / "debs").glob("*%*"):
            deb.rename(deb.with_name(re.sub(r"\d+%3a", "", deb.name)))
        for deb in [deb for name in RUNBOOK for deb in (folder / "debs").glob(f"{name}_*")]:
            sh("dpkg-deb", "--raw-extract", deb, folder / "unpacked")
            sh("dpkg-deb", "-Zzstd", "-z1", "--build", folder / "unpacked", deb)
            shutil.rmtree(folder / "unpacked")
        (folder / "Packages").write_text(sh("apt-ftparchive", "packages", "debs", cwd=folder))

    return cached(suite, [BASE, RUNBOOK, "zstd"], make)


def conda(specs, prefix):
    from rattler import VirtualPackage, install, solve

    async def fetch():
        records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
        await install(records, prefix, show_progress=False)

    asyncio.run(fetch())


def toolkit():
    """The real nvcc 12.8.93, laid out as NVIDIA's packages lay it out."""
    specs = [f"cuda-{part} 12.8.*" for part in ("nvcc-impl", "cudart-dev", "nvtx-dev", "cuobjdump")]

    def make(folder):
        cuda = folder / "cuda"
        conda(specs, cuda)
        for unused in ("lib", "conda-meta", "share", "nvvm/lib64"):
            shutil.rmtree(cuda / unused)
        (cuda / "targets/x86_64-linux/lib/libnvptxcompiler_static.a").unlink()
        (cuda / "lib64").symlink_to("targets/x86_64-linux/lib")
        (cuda / "include").symlink_to("targets/x86_64-linux/include")
        # Debian 13's glibc declares these noexcept; Ubuntu 24.04's, which the guest stands for, does not.
        header = "include/crt/math_functions.h"
        text = (cuda / header).read_text()
        patched = re.sub(r"( (?:sin|cos)pif?\((?:double|float) x\));", r"\1 noexcept(true);", text)
        write(cuda, {header: patched})

    return cached("toolkit", specs, make) / "cuda"


def python(version="3.10"):
    """A tarball shaped like a standalone Python build: one top folder, python/."""
    unused = "include share conda-meta lib/*tcl* lib/*tk* lib/libpython* lib/python*/{idlelib,lib2to3,pydoc_data,test}"

    def make(folder):
        conda([f"python {version}.*"], folder / "python")
        sh("bash", "-ec", f"rm -rf {unused}", cwd=folder / "python")
        sh("tar", "-I", "gzip -1", "-cf", "python.tar.gz", "python", cwd=folder)
        shutil.rmtree(folder / "python")

    return cached(f"python{version}", [unused], make) / "python.tar.gz"


def prometheus():
    return cached("prometheus", [], lambda folder: conda(["prometheus"], folder / "prefix")) / "prefix/bin/prometheus"


def keepalived(suite):
    """A folder with its deb, and those of its dependencies that a guest lacks."""

    def make(folder):
        keep = f'--extract-hook=cp "$1"/var/cache/apt/archives/*.deb {folder}'
        sh("mmdebstrap", "--variant=extract", "--include=keepalived", keep, suite, folder / "root")
        shutil.rmtree(folder / "root")
        installed = re.findall(r"(?m)^Package: (.*)", (debian(suite) / "root/var/lib/dpkg/status").read_text())
        for deb in folder.glob("*.deb"):
            if deb.name.partition("_")[0] in installed:
                deb.unlink()
            else:
                deb.rename(deb.with_name(re.sub(r"\d+%3a", "", deb.name)))

    return cached(f"keepalived-{suite}", [debian(suite).name], make)


def extras():
    """Debian's sudo-rs, which is the sudo of newer Ubuntus, and its ufw: their files, with no dependencies."""

    def make(folder):
        sh("mmdebstrap", "--variant=extract", "--include=sudo-rs,ufw", "trixie", folder / "root")
        shutil.copy(folder / "root/usr/lib/cargo/bin/sudo", folder)
        ufw = ["usr/sbin/ufw", "usr/share/ufw", "etc/ufw", "etc/default/ufw", "usr/lib/python3/dist-packages/ufw"]
        sh("tar", "-cf", folder / "ufw.tar", "-C", folder / "root", *ufw)
        shutil.rmtree(folder / "root")

    return cached("extras", [], make)
