"""An SSH connection made by the OpenSSH client, for all that Fabric cannot do."""

import atexit
import contextlib
import os
import re
import shlex
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpubox.onhost.runtime.agent import SILENCE
from gpubox.onhost.runtime.errors import UNREACHABLE, Failure
from gpubox.remote import tcp
from gpubox.remote.agent import LinkLost, Stream
from gpubox.remote.login import Login, NoSshServer, changed_key, no_forwarding, unknown_key
from gpubox.remote.program import Program
from gpubox.remote.prompts import Prompts
from gpubox.remote.ssh_config import flags_of

LOGIN_SECONDS = 90  # with no question open: a person may be approving it on a phone or in a browser
LOGGED_IN = "@gpubox-in"
CHANGED = r"HOST IDENTIFICATION HAS CHANGED|REVOKED HOST KEY|revoked by file"
LONGEST_SOCKET = 80  # ssh adds 17 characters, and macOS allows 104
# Options that override the user's ssh_config, whose values could break the link. Any that this ssh lacks are skipped.
OVERRULED = {
    "batchmode": "no",
    "controlpersist": "no",
    "exitonforwardfailure": "no",
    "forkafterauthentication": "no",
    "forwardx11": "no",
    "loglevel": "INFO",
    "permitlocalcommand": "no",
    "remotecommand": "none",
    "requesttty": "no",
    "sessiontype": "default",
    "stdinnull": "no",
    "updatehostkeys": "no",
    "visualhostkey": "no",
}


def quoted(path: object) -> str:
    """Quote a path as the value of an option."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", str(path)).replace("%", "%%") + '"'


class OpenSshLink:
    """Each command is one ssh. The first logs in, and the others share its connection where the system allows."""

    def __init__(self, login: Login) -> None:
        self.login = login
        self.destination = login.destination
        self.closing = contextlib.ExitStack()
        atexit.register(self.close)  # after Ctrl-C nobody else does
        self.folder = Path(self.closing.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self.prompts = Prompts(login)
        self.closing.callback(self.prompts.listener.close)
        self.started = 0
        users_socket = self.destination.get("controlpath")
        own_socket = str(self.folder / "s")
        self.uses_users_master = os.path.exists(users_socket)
        can_share = os.name == "posix" and len(own_socket) <= LONGEST_SOCKET
        self.control = own_socket if can_share else ""
        if self.uses_users_master:
            self.control = users_socket
        self.flags = self.configure()

    def configure(self) -> list[str]:
        destination = self.destination
        ssh = self.destination.ssh
        options = {name: value for name, value in OVERRULED.items() if name in destination.options}
        options["stricthostkeychecking"] = "yes" if destination.strict else "ask"  # the question has the fingerprint
        options["controlpath"] = quoted(self.control) if self.control else "none"
        options["controlmaster"] = "no" if self.uses_users_master else "auto"
        if not destination.proxy:  # or it would run out while a person answers the jump host
            options["connecttimeout"] = str(destination.timeout)
        if ssh.identity_file:
            options["identityfile"] = quoted(ssh.identity_file)
        flags = flags_of(ssh)
        if ssh.known_hosts:
            Path(ssh.known_hosts).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stores = {"userknownhostsfile": quoted(ssh.known_hosts), "globalknownhostsfile": "none"}
            options |= stores
            if destination.get("proxyjump"):
                flags += ["-F", self.config_with(stores)]
        return [*flags, *(f"-o{name}={value}" for name, value in options.items())]

    def config_with(self, options: dict[str, str]) -> str:
        """Write a configuration with these options, since ssh passes a jump host none of its flags but that file."""
        own = self.destination.ssh.config_file
        included = [own] if own else ["~/.ssh/config", "/etc/ssh/ssh_config"]
        lines = [*(f"{name} {value}" for name, value in options.items()), *(f'Include "{path}"' for path in included)]
        (self.folder / "config").write_text("\n".join(lines), "utf-8")
        return str(self.folder / "config")

    def execute(self, argv: list[str]) -> Stream:
        return self.start(["-oClearAllForwardings=yes"], shlex.join(argv))

    def start(self, flags: list[str], command: str) -> Program:
        self.started += 1
        self.log = self.folder / f"{self.started}.log"  # on standard error it could land inside an answer
        self.log.touch()
        argv = ["ssh", "-E", str(self.log), *self.flags, *flags, "--", self.destination.ssh.address]
        self.prompts.begin(lambda: ssh.close())
        ssh = Program([*argv, f"echo {LOGGED_IN[:2]}''{LOGGED_IN[2:]}; exec {command}"], self.prompts.environment)
        self.closing.callback(ssh.close)
        output = self.await_login(ssh)
        if re.search(CHANGED, output):  # a jump host's own StrictHostKeyChecking has let it pass
            raise self.cause(output)
        for name in re.findall(r"Permanently added '(.*?)'", output):  # by a jump host's own StrictHostKeyChecking
            if name not in self.prompts.shown:
                self.login.tell(f"new host key for {name}, recorded in known_hosts")
        for line in re.findall(r"Failed to add the host.*", self.logged()):
            self.login.tell(line)
        return ssh

    def logged(self) -> str:
        return self.log.read_text("utf-8", errors="replace")

    def await_login(self, ssh: Program) -> str:
        """Wait for the login, and return what ssh and the host printed before the command began."""
        patience = LOGIN_SECONDS if self.login.first else self.destination.timeout + SILENCE
        received = b""
        shown_up_to = 0
        mark = f"{LOGGED_IN}\n".encode()
        ssh.settimeout(3)
        while mark not in received:
            try:
                more = ssh.recv(1 << 16)
            except TimeoutError:
                if self.login.first and (unshown := received[shown_up_to:].decode(errors="replace").strip()):
                    self.login.tell(unshown)  # such as an address at which to approve the login
                shown_up_to = len(received)
                since = self.prompts.idle_since
                if since and time.monotonic() - since > patience:
                    raise self.timed_out(patience) from None
                continue
            if not more:
                raise self.prompts.failure or self.cause(f"{received.decode(errors='replace')}\n{self.logged()}")
            received += more
        before, _, ssh.unread = received.partition(mark)
        return before.decode(errors="replace")

    def timed_out(self, seconds: float) -> Failure:
        message = f"the login to {self.destination.name} did not end in {seconds} s"
        fix = f"see where it waits with: ssh -v {self.destination.ssh.address}"
        return Failure(message, fix, code=UNREACHABLE) if self.login.first else LinkLost(message)

    def cause(self, output: str) -> Failure:
        """Work out why ssh ended before the command began."""
        destination = self.destination
        lines = [line.strip() for line in output.splitlines() if line.strip()]

        def found(pattern: str, default: str = "") -> str:
            return next(iter(re.findall(pattern, "\n".join(lines))), default)

        if found(CHANGED):
            own = destination.key_name if re.search(CHANGED, self.logged()) else "JUMP-HOST"
            name = found(r"[Hh]ost key for (\S+) (?:has changed|is marked|was revoked)")
            name = name or found(r" -R ['\"](\S+)['\"]", own)
            path = found(r"Offending .*?key in (.*):\d+", destination.known_hosts[0])
            return changed_key(name, found(r"SHA256:[\w+/]+"), path)
        if name := found(r"host key is known for (\S+) and you have requested strict"):
            return unknown_key(name, "", destination.known_hosts[0])
        if found(r"Permission denied \(|Too many authentication failures"):
            return self.login.refused(lines[-6:])
        if found(r"timed out during banner exchange"):
            return NoSshServer(destination)
        # Of a jump that failed, ssh's own last line says only that the connection closed.
        useful = [line for line in lines if "UNKNOWN port 65535" not in line and "kex_exchange" not in line]
        reason = "; ".join((useful or lines)[-2:]) or "ssh gave no reason"
        return LinkLost(f"cannot connect to {destination.name}: {reason}")

    def listen(self, serve: Callable[[Any], None], port: int) -> int:
        listener = tcp.Listener(serve)
        self.closing.callback(listener.close)
        forward = ["-R", f"127.0.0.1:{port}:127.0.0.1:{listener.port}"]
        if self.control and not self.tell_master("check")[0]:
            code, output = self.tell_master("forward", *forward)
            if self.uses_users_master:
                self.closing.callback(self.tell_master, "cancel", *forward)
        else:
            self.start(forward, "cat")
            code = f"failed for listen port {port}" in self.logged()
            output = self.logged()
        if code:
            raise no_forwarding(may_pass=bool(port) or "forwarding" not in output)
        return port or int(re.findall(r"(?m)^(?:Allocated port )?(\d+)", output)[-1])

    def tell_master(self, order: str, *flags: str) -> tuple[int, str]:
        """Send a request to the ssh that holds the connection, and return the exit code and the output."""
        argv = ["ssh", "-F", os.devnull, f"-oControlPath={quoted(self.control)}", "-O", order, *flags, "any"]
        return Program(argv).finish(SILENCE)

    def close(self) -> None:
        atexit.unregister(self.close)
        self.closing.close()
