"""How tune shares out its minutes."""

import types

from gpubox.onhost.measure import tune


def test_the_time_kept_for_the_old_server_is_that_of_its_own_last_start(monkeypatch):
    """The first start of all had to compile, as the candidate's has. The old server will not have to again."""
    clock = types.SimpleNamespace(now=0)
    monkeypatch.setattr(tune, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(tune.access, "is_closed", lambda unit: True)
    monkeypatch.setattr(tune.trial, "start", lambda server, release, closed: setattr(clock, "now", release["up_at"]))
    monkeypatch.setattr(tune.engine_api, "require_working", lambda server: types.SimpleNamespace(_replace=dict))
    monkeypatch.setattr(tune.engine_api, "require_settings", lambda process: None)
    candidates = [{"release": {"up_at": second, "promises": []}} for second in (40, 240)]
    times = {"allowed": 900, "loading": 140, "compiling": 600}
    tuner = tune.Tuner({"unit": "vllm", "start_seconds": 1800}, candidates, {}, times)
    assert tuner.left == 900 - tune.restore_seconds(140)
    tuner.start(0)
    tuner.start(1)
    assert tuner.left == 900 - 240 - tune.restore_seconds(40)
