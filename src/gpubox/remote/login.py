"""What both SSH clients do alike at a login: which passwords they try, and what they say when it fails."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct, field

from gpubox.onhost.runtime.errors import UNREACHABLE, Failure
from gpubox.remote.agent import LinkLost
from gpubox.remote.ssh_config import Destination
from gpubox.settings.secrets import Secrets


def asks_for_password(question: str) -> bool:
    """Whether the question is for a password, and not for a one-time code or a new password."""
    words = re.sub(r"\S+@\S+", "", question)
    other = re.search(r"(?i)one-time|\bOTP\b|\bOATH\b|\bnew\b.*password|动态", words)
    return bool(re.search(r"(?i)password|passphrase|密码|口令", words)) and not other


class NoSshServer(LinkLost):
    def __init__(self, destination: Destination) -> None:
        super().__init__(
            f"{destination.name} accepts a connection, but no SSH server has answered in {destination.timeout} s"
        )


class Login(Struct):
    """One host's logins in one run."""

    destination: Destination
    secrets: Secrets
    tell: Callable[[str], None]
    first: bool = True  # later ones are reconnections, to a host that may be starting or stopping and turn users away
    questions: set[str] = field(default_factory=set)  # non-password prompts, which a reconnection may ask again

    def passwords(self, whose: str, may_ask: bool) -> Iterator[str]:
        """Yield the password shared by all hosts and this host's own, the latter first if known. Each prompts once."""
        own = f"ssh {whose}"
        tried = set()
        for kind in (own, "ssh") if self.secrets.known(own) else ("ssh", own):
            password = self.secrets.ask(kind, whose) if may_ask and self.first else self.secrets.known(kind)
            if password and password not in tried:
                tried.add(password)
                yield password

    def answer(self, question: str) -> str | None:
        """Ask the user something that is no password, such as a one-time code."""
        if not (self.first or question in self.questions):
            return None
        self.questions.add(question)
        return self.secrets.prompt(question)

    def refused(self, evidence: Sequence[str] = ()) -> Failure:
        message = f"{self.destination.name} refused the login"
        fix = "check ssh.user and ssh.identity_file, load the key into ssh-agent, or set GPUBOX_SSH_PASSWORD"
        return Failure(message, fix, evidence, UNREACHABLE) if self.first else LinkLost(message)


def changed_key(name: str, fingerprint: str, path: str) -> Failure:
    return Failure(
        f"the host key of {name} has changed or is revoked" + (f": it is now {fingerprint}" if fingerprint else ""),
        f"if the box was rebuilt, forget the old key: {shlex.join(['ssh-keygen', '-R', name, '-f', path])}",
        code=UNREACHABLE,
    )


def unknown_key(name: str, fingerprint: str, path: str) -> Failure:
    which = f"{name} ({fingerprint})" if fingerprint else name
    message = f"the host key of {which} is new, and StrictHostKeyChecking is on"
    return Failure(message, f"check it, and add it to {path}", code=UNREACHABLE)


def no_forwarding(may_pass: bool) -> Failure:
    if may_pass:  # sshd may hold the port for a lost connection a little longer
        return LinkLost("the port for --via controller could not be had again")
    return Failure(
        "--via controller needs port forwarding, which sshd refused", "see AllowTcpForwarding in sshd_config"
    )
