"""When the watchdog takes an engine for hung, by a clock of the test's."""

from types import SimpleNamespace

import pytest

from gpubox.onhost.monitor import alert_changes, watchdog
from gpubox.onhost.system import gpu_metrics

SERVER = {"unit": "none", "state": "/nowhere", "ready": "/", "dying": "", "shows_all_progress": False}


@pytest.mark.parametrize(
    ("looks", "restarts"),
    [
        ("a....", []),
        ("a......", [5]),
        ("a....a....", []),
        ("............", []),  # it never answered
        ("a......" + "." * 20, [5]),  # nor does its successor
        ("awwwwwwwww", []),
        ("accccccccc", []),
        ("a....." * 5, [5, 11, 17]),
    ],
)
def test_a_hang(monkeypatch, looks, restarts):
    """Every 30 s: a for an answer, a dot for none, w for none while its log shows work, c while it computes."""
    seen, now = [], SimpleNamespace(turn=0)

    def state(_=None):
        return SimpleNamespace(invocation=f"run {len(seen)}", pid=0)

    def clock():
        return 1000 + 30 * now.turn

    monkeypatch.setattr(watchdog, "time", SimpleNamespace(time=clock, monotonic=clock))
    monkeypatch.setattr(
        watchdog, "systemd", SimpleNamespace(state=state, restart=lambda *_, **__: seen.append(now.turn))
    )
    monkeypatch.setattr(watchdog, "process_of", lambda *_: None)
    monkeypatch.setattr(watchdog, "last_work", lambda *_: looks[: now.turn + 1].count("w"))
    monkeypatch.setattr(watchdog.processes, "cpu_seconds", lambda _: 3 * looks[: now.turn + 1].count("c"))
    monkeypatch.setattr(watchdog.engine_api, "request", lambda *_, **__: (200 if looks[now.turn] == "a" else 0, ""))
    monkeypatch.setattr(watchdog.files, "store", lambda *_: None)
    memory = watchdog.load_memory(SERVER)
    for now.turn in range(len(looks)):
        watchdog.restart_if_needed(SERVER, state(), memory)
    assert seen == restarts


def test_a_card_at_its_limit_is_not_reported_at_every_look(monkeypatch):
    memory, shown = watchdog.load_memory(SERVER), ""
    for minute, seen in enumerate("h.h.h" + "." * 11):
        monkeypatch.setattr(alert_changes, "time", SimpleNamespace(time=lambda minute=minute: 1000 + 60 * minute))
        memory["troubles"] = alert_changes.with_lingering_heat({"hot 0": ""} if seen == "h" else {}, memory)
        shown += "h" if memory["troubles"] else "."
    assert shown == "h." + "h" * 12 + ".."


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("0, 31, 118.04, 0x0000000000000000, 0", [31, 118.04, [], 0]),  # from an H100, driver 580.178.04
        ("0, 31, [N/A], 0x0000000000000001, [N/A]", [31, None, [], None]),
        ("0, 88, 250, 0x0000000000000020, 2", [88, 250, ["thermal"], 2]),
        ("0, 35 C, N/A", [35, None, None, None]),
    ],
)
def test_a_cards_vitals(line, read):
    assert list(gpu_metrics.by_card([line])["0"].values()) == read
