"""A lab: a bridge with no way out, the world's servers on it, and any number of guests."""

import copy
import functools
import hashlib
import itertools
import shutil
import subprocess
from pathlib import Path

import yaml

from . import images, llama, packages
from .guest import Guest, layers, remove_cgroup
from .machine import Machine
from .system import CACHE, install_tools, locked, sh
from .world import World


@functools.cache
def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def cgroup_of(name):
    return Path(sh("findmnt", "-n", "-t", "cgroup2", "-o", "TARGET").split()[0], name)


def remove(name):
    """Remove all that the lab of this name made, whether or not its process lives."""
    remove_cgroup(cgroup_of(name))
    for namespace in Path("/run/netns").glob(f"{name}g*"):
        subprocess.run(["ip", "link", "del", namespace.name], capture_output=True)
        sh("ip", "netns", "del", namespace.name)
    subprocess.run(["ip", "link", "del", name], capture_output=True)
    shutil.rmtree(CACHE / "run" / name, ignore_errors=True)


class Lab:
    def __init__(self):
        with locked("tools"):
            install_tools()
        with locked("network"):
            number = next(n for n in range(100, 250) if not Path(f"/sys/class/net/gbl{n}").exists())
            self.name, self.subnet = f"gbl{number}", f"198.18.{number}"
            remove(self.name)
            bridge = f"link add {self.name} address 02:00:00:00:00:01 type bridge\nlink set {self.name} up"
            sh("ip", "-batch", "-", input=f"{bridge}\naddr add {self.subnet}.1/24 dev {self.name}")
        self.folder, self.cgroup = CACHE / "run" / self.name, cgroup_of(self.name)
        self.folder.mkdir(parents=True)
        self.numbers = itertools.cycle(range(2, 250))
        try:
            self.world = World(f"{self.subnet}.1", self.folder)
        except BaseException:
            remove(self.name)
            raise

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.world.close()
        remove(self.name)

    def prepare(self):
        """Make, or find in the cache, all that a guest and its inventory need."""
        layers("trixie")
        images.python()
        self.world.add_llama()

    def guest(self, suite="trixie", over=(), files=None, kernel=None):
        """Boot a guest where the runbook begins, or `over` the saved upper folders of others, the topmost first.

        With `kernel`, a folder that has one and its initrd, the guest runs in qemu.
        """
        if kernel:
            return Machine(self, next(self.numbers), [*over, *layers(suite)], kernel)
        return Guest(self, next(self.numbers), [*over, *layers(suite)], files)

    def inventory(self, folder, **guests):
        """Write an inventory that overrides only what the lab cannot have: the real sizes and hashes.

        Each guest is there three times: NAME for NInfer, NAME-ocr for PaddleOCR-VL, and NAME-llama for llama.cpp.
        """
        ssh = {
            "user": "ocadmin",
            "identity_file": str(packages.keys() / "id_ed25519"),
            "known_hosts": str(folder / "known_hosts"),
        }
        defaults = {
            "recipe": "ninfer",
            "ssh": ssh,
            "cuda": {"keyring_sha256": sha256(self.world.nvidia / packages.KEYRING)},
            "cutlass": {"sha256": sha256(self.world.github / "cutlass.tar.gz")},
            "model": {"size": self.world.model.size, "sha256": self.world.model.sha256},
        }
        ocr = {"recipe": "paddleocr-vl", "python": {"sha256": sha256(images.python())}}
        gguf = {"recipe": "llama-cpp", "model": {"repo": llama.REPO, "quant": "Q4_K_M"}, "serve": {"devices": []}}
        gguf["build"] = {"defines": llama.QUICK_BUILD}
        hosts = {}
        for name, guest in guests.items():
            hosts[name] = {"ssh": {"address": guest.address}}
            hosts[f"{name}-ocr"] = {"ssh": {"address": guest.address}, **ocr}
            hosts[f"{name}-llama"] = {"ssh": {"address": guest.address}, **copy.deepcopy(gguf)}
        path = folder / "hosts.yml"
        path.write_text(
            yaml.safe_dump({"defaults": defaults, "hosts": hosts, "groups": {"rack": {"hosts": list(guests)}}})
        )
        return path
