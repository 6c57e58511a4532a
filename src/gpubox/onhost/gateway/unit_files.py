"""The files around HAProxy: its unit, Lua scripts and helper, its certificates' timer, and its log's rotation."""

from __future__ import annotations

import os

from .. import migrate
from ..runtime import backups, commands, files, worker
from ..runtime.agent import is_intact
from ..system import systemd, units
from .haproxy import PROGRAM
from .lua import limits, model, tokens, turns
from .state import CONFIG, FOLDER, HELPER_SOCKET, LOG, UNIT, master_socket, script

TIMER = f"{UNIT}.renew.timer"
CODE = f"{FOLDER}/renew.pyz"
HELPER = f"{UNIT}.helper"
RENEWAL_ORDER = f"{FOLDER}/renew.json"
HELPER_ORDER = f"{FOLDER}/helper.json"
ORDERS = {RENEWAL_ORDER: "gateway.changes:renew", HELPER_ORDER: "helper.requests:answer"}
COMMAND = f"{PROGRAM} -Ws -f {CONFIG} -S {master_socket(UNIT)}"
PYTHON = f"/usr/bin/env python3 -I -Xutf8 {CODE}"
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
# HAProxy clears O_APPEND on its output, and would write over a file's start. So cat writes the log.
# It runs in the background, since HAProxy would wait for a child of its own before it exits.
ExecStart=/bin/bash -c 'exec {COMMAND} > >(until cat >> {LOG}; do sleep 5; done <&0 &)'
ExecReload={PROGRAM} -c -q -f {CONFIG}
ExecReload=/bin/kill -USR2 $MAINPID
SyslogIdentifier=haproxy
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
ExecStart={PYTHON} {RENEWAL_ORDER}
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
    f"{systemd.SYSTEM}/{HELPER}.socket": f"""\
# Written by gpubox.
[Unit]
Description=The requests that gpubox's gateway cannot answer by itself

[Socket]
ListenStream={HELPER_SOCKET}
SocketGroup=haproxy
SocketMode=0660
Accept=yes
RemoveOnStop=yes
TriggerLimitIntervalSec=0

[Install]
WantedBy=sockets.target
""",
    units.own_path(f"{HELPER}@"): f"""\
# Written by gpubox.
[Unit]
Description=Answer one request for gpubox's gateway
CollectMode=inactive-or-failed

[Service]
ExecStart={PYTHON} {HELPER_ORDER}
StandardInput=socket
StandardOutput=journal
RuntimeMaxSec=120
# Or each request would leave lines in the journal.
LogLevelMax=notice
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
    checks = {path: files.read(path) == text for path, text in TEXTS.items()}
    checks.update({path: bool(files.load(path)) for path in ORDERS})
    for link in (f"timers.target.wants/{TIMER}", f"sockets.target.wants/{HELPER}.socket"):
        checks[f"{systemd.SYSTEM}/{link}"] = os.path.exists(f"{systemd.SYSTEM}/{link}")
    checks[HELPER_SOCKET] = os.path.exists(HELPER_SOCKET)
    checks[CODE] = is_intact(CODE)
    return [path for path, passes in checks.items() if not passes]


def write() -> None:
    for path, text in TEXTS.items():
        if migrate.is_old_gateway_unit(files.read(path)):
            files.remove(path)
        backups.write(FOLDER, path, text)
    files.write(CODE, worker.own_code())
    for path, function in ORDERS.items():
        files.store(path, {"call": [function, [], {}]})
    systemd.systemctl("enable", "--now", TIMER, f"{HELPER}.socket")
    if not os.path.exists(HELPER_SOCKET):
        systemd.systemctl("restart", f"{HELPER}.socket")


def remove() -> None:
    for unit in (TIMER, f"{HELPER}.socket"):
        commands.run("systemctl", "disable", "--now", unit)
    for path, text in TEXTS.items():
        backups.remove(FOLDER, path, text)
    for path in (CODE, *ORDERS):
        files.remove(path)
    systemd.systemctl("daemon-reload")
