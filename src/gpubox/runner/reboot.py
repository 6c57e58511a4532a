"""Rebooting a host, and waiting until it is back."""

import time

from gpubox.onhost.system import machine
from gpubox.remote.calls import call
from gpubox.runner.target import Target


def reboot(target: Target) -> None:
    boot, deadline = target.machine["boot"], time.monotonic() + target.entry.settings.ssh.reconnect
    target.session.lock()
    target.session.as_root(call(machine.reboot, boot))
    while target.session.ask(call(machine.boot)) == boot and time.monotonic() < deadline:
        time.sleep(0.5)
    target.session.ask(call(machine.settle))
