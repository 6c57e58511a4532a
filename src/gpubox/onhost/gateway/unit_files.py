"""The files around HAProxy: its unit, its Lua scripts, the timer for its certificates, and its log's rotation."""

from __future__ import annotations

import os

from .. import migrate
from ..runtime import backups, commands, files, worker
from ..runtime.agent import is_intact
from ..system import systemd, units
from .haproxy import PROGRAM
from .lua import limits, model, tokens, turns
from .state import CONFIG, FOLDER, LOG, SOCKET, UNIT, script

TIMER = f"{UNIT}.renew.timer"
CODE = f"{FOLDER}/renew.pyz"
ORDER = f"{FOLDER}/renew.json"
TEXTS = {
    script("limits"): limits.TEXT,
    script("model"): model.TEXT,
    script("tokens"): tokens.TEXT,
    script("turns"): turns.TEXT,
    units.own_path(UNIT): f"""\
# Written by gpubox.
[Unit]
Description=gpubox's gateway
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={PROGRAM} -Ws -f {CONFIG} -S {SOCKET}
ExecReload={PROGRAM} -c -q -f {CONFIG}
ExecReload=/bin/kill -USR2 $MAINPID
RuntimeDirectory={UNIT}
RuntimeDirectoryMode=0700
KillMode=mixed
SuccessExitStatus=143
Restart=always
RestartSec=2
# HAProxy takes half as many connections.
LimitNOFILE=65536
# Large requests must not cost the engine its memory.
MemoryMax=25%
StandardOutput=append:{LOG}
StandardError=journal
UMask=0077

[Install]
WantedBy=multi-user.target
""",
    units.own_path(f"{UNIT}.renew"): f"""\
# Written by gpubox.
[Unit]
Description=Renew the certificates of gpubox's gateway

[Service]
Type=oneshot
ExecStart=/usr/bin/env python3 -I -Xutf8 {CODE} {ORDER}
""",
    f"{systemd.SYSTEM}/{TIMER}": """\
# Written by gpubox.
[Unit]
Description=Look daily at the certificates of gpubox's gateway

[Timer]
OnBootSec=1min
OnCalendar=daily

[Install]
WantedBy=timers.target
""",
    f"/etc/logrotate.d/{UNIT}": f"""\
# Written by gpubox. systemd never reopens the log, so it is copied and truncated.
{LOG} {{
    su root root
    monthly
    maxsize 50M
    rotate 12
    compress
    copytruncate
    missingok
    notifempty
}}
""",
}


def damaged() -> list[str]:
    link = f"{systemd.SYSTEM}/timers.target.wants/{TIMER}"
    checks = {path: files.read(path) == text for path, text in TEXTS.items()}
    checks.update({link: os.path.exists(link), CODE: is_intact(CODE), ORDER: bool(files.load(ORDER))})
    return [path for path, passes in checks.items() if not passes]


def write() -> None:
    for path, text in TEXTS.items():
        if migrate.is_old_gateway_unit(files.read(path), text):
            files.remove(path)
        backups.write(FOLDER, path, text)
    files.write(CODE, worker.own_code())
    files.store(ORDER, {"call": ["gateway.changes:renew", [], {}]})
    systemd.start_timer(TIMER)


def remove() -> None:
    commands.run("systemctl", "disable", "--now", TIMER)
    for path, text in TEXTS.items():
        backups.remove(FOLDER, path, text)
    files.remove(CODE)
    files.remove(ORDER)
    systemd.systemctl("daemon-reload")
