"""The controller's end of one remote command, in which the host's Python answers calls.

It uses a raw channel, since Fabric's run() is slow on input, splits characters, and cannot tell a dead connection.
"""

import contextlib
import functools
import glob
import json
import os
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from gpubox import onhost
from gpubox.onhost.runtime.agent import MARK, SILENCE, code_path
from gpubox.onhost.runtime.errors import NEEDS_PERSON, UNREACHABLE, Failure
from gpubox.remote.calls import Call

R = TypeVar("R")

PING_SECONDS = 1.5
SUDO_PROMPT = "@gpubox-sudo:"
# One line with no backslash, bang or single quote, so that any login shell passes it on. It greets, and then starts the
# agent from the archive that its argument names, if that is whole, or else from the sources on its input.
# The mark is split, because an error message may quote this line.
BOOTSTRAP = (
    "import os,pwd,grp,sys,json,zlib,zipimport;user=pwd.getpwuid(os.getuid());path=sys.argv[1];"
    'data=open(path,"rb").read() if os.access(path,os.R_OK) else b"";whole=data[:8]==b"%08x"%zlib.crc32(data[9:]);'
    "hello=[user.pw_name,grp.getgrgid(user.pw_gid).gr_name,user.pw_dir,sys.version_info[:2],whole];"
    f'print("{MARK[0]}"+"{MARK[1:]}"+json.dumps(hello));sys.stdout.flush();link=sys.stdin.buffer;'
    "sources={} if whole else json.loads(zlib.decompress(link.read(int(link.readline()))));"
    'exec(zipimport.zipimporter(path+"/onhost/runtime").get_code("agent") if whole '
    'else sources["onhost/runtime/agent.py"]);serve(path if whole else code_path(sources),sources)'
)
PYTHONS = ["/usr/bin/python3", "python3"]  # the first in PATH may be conda's or pyenv's, and of any age
SUDO = ["env", "LC_ALL=C", "LANGUAGE=", "sudo", "-S", "-H", "-p", SUDO_PROMPT]


class LinkLost(Failure):
    """The connection failed in a way that may pass."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "check the address, the network and sshd, then run again", code=UNREACHABLE)


class NoPython(Failure):
    """This interpreter is missing or too old."""


class Stream(Protocol):
    def recv(self, size: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> None: ...
    def settimeout(self, seconds: float, /) -> None: ...
    def close(self) -> None: ...


class Account(NamedTuple):
    user: str
    group: str
    home: str


@functools.cache
def sources() -> dict[str, str]:
    """Return the text of each of onhost's files, by its path from the package's parent."""
    top = Path(onhost.__file__).parent.parent
    names = sorted(glob.glob("onhost/**/*.py", root_dir=top, recursive=True))
    return {name.replace(os.sep, "/"): (top / name).read_text("utf-8") for name in names}


@functools.cache
def payload() -> bytes:
    packed = zlib.compress(json.dumps(sources()).encode(), 3)
    return b"%d\n%s" % (len(packed), packed)


def command(python: str, as_root: bool = False) -> list[str]:
    """Return the command that starts an agent. Root's is always sent the sources, since it may have to store them."""
    return [python, "-I", "-S", "-B", "-Xutf8", "-c", BOOTSTRAP, "" if as_root else code_path(sources())]


class Agent:
    def __init__(self, stream: Stream, sudo_password: Callable[[], str] | None = None) -> None:
        """Start the agent. With `sudo_password`, the stream's command is under sudo, which may ask for it."""
        self.stream = stream
        self.buffer = bytearray()
        self.sending = threading.Lock()
        self.closed = threading.Event()
        stream.settimeout(SILENCE)
        try:
            self.account = self.greet(sudo_password)
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self.ping, daemon=True).start()

    def greet(self, sudo_password: Callable[[], str] | None) -> Account:
        answered = False
        while (hello := self.take_message(keep_noise=True)) is None:
            if sudo_password and SUDO_PROMPT.encode() in self.buffer:  # sudo-rs puts its own words around it
                if answered:
                    raise Failure(
                        "sudo refused the password", "check GPUBOX_SUDO_PASSWORD, or type it again", code=UNREACHABLE
                    )
                self.buffer.clear()
                self.send(sudo_password().encode() + b"\n")
                answered = True
            if not self.receive():
                raise self.why_it_ended(bool(sudo_password))
        user, group, home, version, has_code = hello
        if version < [3, 8]:
            raise NoPython("the host's python3 is older than 3.8", "install a newer system", code=NEEDS_PERSON)
        if not has_code:
            self.send(payload())
        return Account(user, group, home)

    def why_it_ended(self, under_sudo: bool) -> Failure:
        output = self.buffer.decode(errors="replace").strip().splitlines()[-3:]
        if under_sudo and "sudo" in "".join(output):
            fix = "log in as root (ssh.user), or as root run: apt-get install sudo; usermod -aG sudo USER"
            return Failure("this user cannot use sudo", fix, output, NEEDS_PERSON)
        if "python3" in "".join(output):
            return NoPython(
                "the host has no python3", "on the host: sudo apt-get install python3", output, NEEDS_PERSON
            )
        return LinkLost(f"the host ended the session: {output[-1] if output else 'no reason given'}")

    def take_message(self, keep_noise: bool = False) -> Any:
        """Take the next whole message from the buffer. Whatever a login script prints is passed over."""
        start = self.buffer.find(MARK.encode())
        end = self.buffer.find(b"\n", start) if start >= 0 else -1
        if end < 0:
            if start < 0 and not keep_noise:
                del self.buffer[: -len(MARK)]
            return None
        message = json.loads(self.buffer[start + len(MARK) : end])
        del self.buffer[: end + 1]
        return message

    def receive(self) -> bool:
        try:
            data = self.stream.recv(1 << 18)
        except OSError:
            raise LinkLost(f"the host has been silent for {SILENCE} s") from None
        self.buffer += data
        return bool(data)

    def send(self, data: bytes) -> None:
        try:
            with self.sending:
                self.stream.sendall(data)
        except (OSError, EOFError):
            raise LinkLost("the connection closed") from None

    def ping(self) -> None:
        with contextlib.suppress(LinkLost):
            while not self.closed.wait(PING_SECONDS):
                self.send(b"\n")

    def gather(self, calls: Sequence[Call[Any]], seconds: float = 3600) -> list[Any]:
        """Make the calls side by side, in one round trip."""
        self.send(json.dumps([call.as_json() for call in calls]).encode() + b"\n")
        deadline = time.monotonic() + seconds
        while (answers := self.take_message()) is None:
            if time.monotonic() > deadline:
                raise Failure(
                    f"the host is up, but gave no answer in {seconds:g} s", "look for a hung disk or mount there"
                )
            if not self.receive():
                raise LinkLost("the connection closed")
        for answer in answers:
            if "failure" in answer:
                raise Failure(**answer["failure"])
        return [answer["value"] for answer in answers]

    def ask(self, call: Call[R]) -> R:
        value: R = self.gather([call])[0]
        return value

    def close(self) -> None:
        self.closed.set()
        with contextlib.suppress(OSError, EOFError):
            self.stream.close()
