"""A lab guest with its inventory, as a user has them."""

import contextlib
import functools
import hashlib
import json
import re
import subprocess
import tempfile
import urllib.error
import urllib.request

import pexpect

from tests.cli import FIRST_KEYS, GPUBOX, REAL, Running, environment
from tests.lab import packages
from tests.lab.system import until
from tests.lab.world import FILE, NAMES

HOME = "/home/ocadmin"
MODEL_PATH = f"{HOME}/ninfer_models/{FILE}"
CLONE = f"{HOME}/NInfer-V100-Duo"
BINARY = f"{CLONE}/build-v100-duo/apps/ninfer-serve"
CUTLASS = f"{HOME}/ninfer_models/cutlass-extract/cutlass-4.4.2"
UNIT = "/etc/systemd/system/ninfer.service"
KEPT_KEY = "/etc/lab/first-key"  # where a snapshot has the key that was printed when it was made
GATEWAY_DOWN = "the gateway has no engine"
GREETING = "Hello from the stand-in engine."
ANY_DISK = "--skip-check", "disk"  # with no inventory, preflight asks this machine for the real runbook's 40 GB


def as_flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


class Box:
    def __init__(self, guest, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.guest, self.folder, self.world = guest, folder, guest.lab.world
        self.inventory = guest.lab.inventory(folder, lab=guest)
        self.settings = {}  # for every command
        self.run, self.put, self.show = guest.run, guest.put, guest.show

    def running(self, task, host, *args, **options):
        return Running(task, "--host", host, "--inventory", self.inventory, *args, forked=not REAL, **options)

    def start(self, task, *args, host="lab", settings=None, env=None, **options):
        sets = as_flags(self.settings | (settings or {}))
        env = {"GPUBOX_CACHE": self.folder / "cache", **(env or {})}
        return self.running(task, host, "--json", *sets, *args, env=env, **options)

    def inv(self, task, *args, code=0, **options):
        return self.start(task, *args, **options).wait(code)

    def plain(self, task, *args, code=0, host="lab", **options):
        """Without --json: what a person sees."""
        return self.running(task, host, *args, **options).wait(code)

    def direct(self, task, *args, code=0, wait=True, **options):
        """With no inventory, from a new folder."""
        ssh = {"ssh.identity_file": packages.keys() / "id_ed25519", "ssh.known_hosts": self.folder / "known_hosts"}
        env = {"GPUBOX_HOST": f"ocadmin@{self.guest.address}", **options.pop("env", {})}
        folder = tempfile.mkdtemp(dir=self.folder)
        running = Running(task, *as_flags(ssh), *args, forked=not REAL, cwd=folder, env=env, **options)
        return running.wait(code) if wait else running

    def terminal(self, task, *args, env=None):
        """The command in a terminal. Its JSON goes to the file `stdout`."""
        argv = [GPUBOX, task, "--host", "lab", "--inventory", str(self.inventory), "--json", *as_flags(self.settings)]
        shell = ["-c", 'exec "$@" > stdout', "-", *argv, *args]
        return pexpect.spawn("sh", shell, env=environment(**env or {}), cwd=self.folder, encoding="utf-8", timeout=200)

    def sshd(self, *lines):
        """Put these lines first in sshd's configuration."""
        self.put("/etc/ssh/sshd_config.d/00-test.conf", "".join(f"{line}\n" for line in lines))
        self.run("sshd -t; systemctl restart ssh")

    @property
    def key(self):
        """The one that was printed when its server was new, if that still has it."""
        known = self.run(f"cat {KEPT_KEY} /var/lib/gpubox/_gateway/people.map", check=False).split()
        printed = [*FIRST_KEYS, *known[:1]]
        return next((key for key in printed if hashlib.sha256(key.encode()).hexdigest() in known), "")

    def post(self, prompt="hi", port=8080, key=None):
        """With no `key`, as the owner who has the printed one. With "", as a stranger."""
        key = self.key if key is None else key
        body = {"model": "qwen3.8-27b", "messages": [{"role": "user", "content": prompt}]}
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        url = f"http://{self.guest.address}:{port}/v1/chat/completions"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(urllib.request.Request(url, json.dumps(body).encode(), headers), timeout=90) as reply:
                return json.load(reply)["choices"][0]["message"]["content"]
        except urllib.error.HTTPError as error:
            return GATEWAY_DOWN if b"server_down" in error.read() else error.code

    def chat(self, **options):
        """The server's answer, or its error status, once it is up."""

        def ask():
            with contextlib.suppress(OSError):
                answer = self.post(**options)
                return None if answer == GATEWAY_DOWN else answer

        return until(ask, what="the server")

    @property
    def argv(self):
        return self.run(f"cat /proc/{self.show('MainPID')}/cmdline").split("\0")[:-1]

    def sha256(self, path=MODEL_PATH):
        return self.run(f"sha256sum < '{path}'").split()[0]

    def exists(self, path):
        return self.run(f"test -e '{path}' && echo yes", check=False) == "yes"

    @contextlib.contextmanager
    def holding(self, gate):
        """Keep the stand-in engine in its "load", its "slot" or its "build" until the block ends."""
        self.run(f"touch /run/lab/hold-{gate}")
        try:
            yield
        finally:
            self.run(f"rm -f /run/lab/hold-{gate}")

    @contextlib.contextmanager
    def locking(self, path):
        """Hold one of apt's locks until the block ends."""
        hold = (
            f"import fcntl; f = open('{path}', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); print(flush=True); open(0).read()"
        )
        argv = [*self.guest.enter(), "python3", "-c", hold]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            yield

    def job_runs(self, step, instance="ninfer"):
        return self.show("ActiveState", f"gpubox-{instance}-{step}") == "active"

    def files(self):
        """Every folder, and every file with its mtime and inode, that a run could write.

        What the host writes at times of its own is left out: logs, and the watchdog's memory with its folder.
        """
        places = "/etc /home /usr/local /var/lib/gpubox /var/lib/dpkg /var/lib/apt /var/cache /run/gpubox /tmp"
        shown = r"-type d -printf '%p %i\n' -o -printf '%p %T@ %i\n'"
        lines = self.run(f"find {places} {shown}", check=False).splitlines()
        unasked = r"(\.log|(watched|-watch)\.json(\.new)?|^/run/gpubox) "
        return {line for line in lines if not re.search(unasked, line)}

    def journal_count(self, text):
        return int(self.run(f"journalctl --sync; journalctl -q | grep -c '{text}'", check=False))

    def commands(self):
        """How many remote commands sshd has run."""
        return self.journal_count("Starting session")


def with_llama(box):
    box.llama = functools.partial(box.inv, host="lab-llama")
    box.started = functools.partial(box.show, "InvocationID", "llama-cpp")
    return box


def compiled(box):
    """Whether it built the stand-in engine itself."""
    return box.exists(f"{CLONE}/build-v100-duo/edges.log")


def cut_off(box):
    """Leave it no way out: it knows no name, and the lab's servers are reached only by name."""
    box.put("/etc/hosts", f"127.0.0.1 localhost {box.guest.name}\n")
    return box


def rack(*boxes):
    """The first box, with an inventory in which they are h0, h1 and so on."""
    first = boxes[0]
    first.inventory = first.guest.lab.inventory(first.folder, **{f"h{n}": box.guest for n, box in enumerate(boxes)})
    return first


def inside_the_lab(box):
    """A controller that sees the lab's names and trusts its CA, in a mount namespace of its own."""
    hosts, ca = box.folder / "hosts", packages.keys() / "ca.crt"
    hosts.write_text(f"127.0.0.1 localhost\n{box.world.address} {' '.join(NAMES)}\n")
    script = f'mount --bind {hosts} /etc/hosts; exec env REQUESTS_CA_BUNDLE={ca} GIT_SSL_CAINFO={ca} "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, "-", GPUBOX]
