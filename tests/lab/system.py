"""What the lab needs from the machine it runs on."""

import contextlib
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
CHECKOUT = HERE.parent.parent
CACHE = Path(os.environ.get("GPUBOX_LAB_CACHE", "/var/cache/gpubox-lab"))

PACKAGES = {
    "mmdebstrap": "mmdebstrap",
    "systemd-nspawn": "systemd-container",
    "ip": "iproute2",
    "ssh": "openssh-client",
    "gpg": "gnupg",
    "apt-ftparchive": "apt-utils",
    "git": "git",
    "openssl": "openssl",
    "/usr/share/keyrings/debian-archive-keyring.gpg": "debian-archive-keyring",
}


def sh(*argv, **options):
    done = subprocess.run([str(a) for a in argv], capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{argv} exited {done.returncode}\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def say(text):
    print(f"lab: {text}", file=sys.stderr, flush=True)


def obstacle():
    """Why the lab cannot run here, or None when it can."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the lab needs Linux on x86-64"
    if os.geteuid() != 0:
        return "the lab needs root, for namespaces and mounts"
    if not shutil.which("apt-get"):
        return "the lab needs a Debian or Ubuntu machine"
    if subprocess.run(["unshare", "--mount", "--net", "true"], capture_output=True).returncode:
        return "the lab needs permission to make namespaces, which this container lacks"
    if "cgroup2" not in Path("/proc/mounts").read_text():
        return "the lab needs a cgroup2 mount"
    return None


def install_tools(packages=PACKAGES):
    missing = [pkg for tool, pkg in packages.items() if not (shutil.which(tool) or Path(tool).is_file())]
    if missing:
        say(f"installing {', '.join(missing)} with apt")
        env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["apt-get", "update"], capture_output=True)
        sh("apt-get", "install", "-y", "--no-install-recommends", *missing, env=env)


def digest(*things):
    """A short name for some text and the files under some paths."""
    state = hashlib.sha256()
    for thing in things:
        if isinstance(thing, Path):
            for path in sorted([thing, *thing.rglob("*")]):
                if path.is_file() and "__pycache__" not in path.parts:
                    state.update(path.read_bytes())
        else:
            state.update(str(thing).encode())
    return state.hexdigest()[:10]


@contextlib.contextmanager
def locked(name):
    import fcntl

    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def cached(name, inputs, make):
    """The folder that make(folder) fills, made once for these inputs; older ones that no guest uses are dropped."""
    folder = CACHE / f"{name}@{digest(*inputs)}"
    with locked(name):
        if not (folder / "complete").exists():
            say(f"making {name} in {CACHE}")
            mounted = subprocess.run("cat /proc/[0-9]*/cmdline", shell=True, capture_output=True).stdout
            for old in CACHE.glob(f"{name}@*"):
                if bytes(old) not in mounted:
                    shutil.rmtree(old)
            folder.mkdir()
            make(folder)
            (folder / "complete").touch()
    return folder


def write(root, files):
    """Write {path: text} under root. Scripts become executable."""
    for name, text in files.items():
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        data = text.encode() if isinstance(text, str) else text
        path.write_bytes(data)
        path.chmod(0o755 if data.startswith(b"#!") else 0o644)


def until(condition, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.1)
    return result
