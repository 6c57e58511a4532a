"""The units and scripts that a member has besides the gateway's."""

from __future__ import annotations

import os

from ..gateway import unit_files as gateway_files
from ..gateway.haproxy import PROGRAM
from ..gateway.state import BALANCER, FOLDER, POOL_SYNC, master_socket, script
from ..runtime import backups, commands, files
from ..system import systemd, units
from . import balancer, choice_script

TIMER = f"{POOL_SYNC}.timer"
ORDER = f"{FOLDER}/sync.json"
LINKS = [f"timers.target.wants/{TIMER}", f"multi-user.target.wants/{BALANCER}.service"]
TEXTS = {
    script("choice"): choice_script.TEXT,
    units.own_path(BALANCER): f"""\
# Written by gpubox.
[Unit]
Description=Spread the requests of gpubox's gateway over its pool
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={PROGRAM} -Ws -f {balancer.CONFIG} -S {master_socket(BALANCER)},mode,600
ExecReload={PROGRAM} -c -q -f {balancer.CONFIG}
ExecReload=/bin/kill -USR2 $MAINPID
RuntimeDirectory={BALANCER}
KillMode=mixed
SuccessExitStatus=143
Restart=always
RestartSec=2
LimitNOFILE=65536
MemoryMax=25%

[Install]
WantedBy=multi-user.target
""",
    units.own_path(POOL_SYNC): f"""\
# Written by gpubox.
[Unit]
Description=Exchange keys and models with the other members of gpubox's pool
StartLimitIntervalSec=0

[Service]
Type=oneshot
ExecStart={gateway_files.PYTHON} {ORDER}
TimeoutStartSec=300
LogLevelMax=notice
""",
    f"{systemd.SYSTEM}/{TIMER}": """\
# Written by gpubox.
[Unit]
Description=Keep this box in step with its pool

[Timer]
OnActiveSec=1
OnUnitInactiveSec=20
AccuracySec=1

[Install]
WantedBy=timers.target
""",
}


def damaged() -> list[str]:
    checks = {path: files.read(path) == text for path, text in TEXTS.items()}
    checks.update({f"{systemd.SYSTEM}/{link}": os.path.exists(f"{systemd.SYSTEM}/{link}") for link in LINKS})
    checks[ORDER] = bool(files.load(ORDER))
    return [path for path, passes in checks.items() if not passes]


def write() -> None:
    for path, text in TEXTS.items():
        backups.write(FOLDER, path, text)
    files.store(ORDER, {"call": ["pool.membership:keep_up", [], {}]})
    systemd.systemctl("enable", f"{BALANCER}.service", TIMER)


def start_timer() -> None:
    systemd.systemctl("start", TIMER)


def remove() -> None:
    for unit in (TIMER, f"{BALANCER}.service"):
        commands.run("systemctl", "disable", "--now", unit)
    for path, text in TEXTS.items():
        backups.remove(FOLDER, path, text)
    files.remove(ORDER)
    systemd.systemctl("daemon-reload")
