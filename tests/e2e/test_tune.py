"""tune, bench and --save. NInfer's stand-in is four times as fast with --spec. llama.cpp is real, and never timed."""

import signal

import yaml

from tests.cli import gpubox
from tests.e2e import snapshots
from tests.e2e.box import GATEWAY_DOWN, GREETING, UNIT, as_flags
from tests.e2e.test_llama import knows_paris, props
from tests.lab import packages
from tests.lab.system import until

LOAD = "--prompt-tokens", "20", "--output-tokens", "30"
QUICK = *LOAD, "--minutes", "1", "--yes"
# It kills the first candidate's engine, and freezes each later one.
SPOIL_CANDIDATES = """
candidate='^[^ ]*ninfer-serve .*--draft-tokens'
while sleep 0.1; do
    pkill -KILL -f "$candidate 3"
    pid=$(pgrep -of "$candidate [^3]") && [ "$pid" != "$frozen" ] && kill -STOP "$pid" && frozen=$pid
done
"""
ODD_KNOBS = """
from gpubox.api import Flag, Knob, Tuning
from gpubox.recipes.llama_cpp import LlamaCpp, LlamaEngine

OPTIONS = [{Flag("a", "--bogus"): 1}, {Flag("b", "--rope-freq-base"): 2}]
OPTIONS += [{"slots": 256, "cache_type": "f32"}, {"slots": 2}]
LlamaEngine.tuning = lambda engine, workload: Tuning([Knob(OPTIONS)])


class Odd(LlamaCpp):
    pass
"""


def in_a_candidates_trial(box, **options):
    running = box.start("tune", *QUICK, **options).until_said("trial 1,")
    until(lambda: "--draft-tokens" in box.run("pgrep -a ninfer-serve", check=False))
    return running


def is_as_before(box, unit, **options):
    return box.chat(**options) == GREETING and box.run(f"cat {UNIT}") == unit and "--spec" not in box.argv


def test_ctrl_c_leaves_it_running_and_save_keeps_and_provisions_the_winner(keyed):
    keyed.inventory.write_text(text := f"# ours\n{keyed.inventory.read_text()}")
    unit, running = keyed.run(f"cat {UNIT}"), in_a_candidates_trial(keyed)
    assert keyed.post(key=snapshots.KEY) == GATEWAY_DOWN  # a trial is for nobody else
    running.process.send_signal(signal.SIGINT)
    assert "--lossy would also try the profiles" in running.wait(130).err
    until(lambda: not keyed.job_runs("tune"), seconds=100)
    assert is_as_before(keyed, unit, key=snapshots.KEY) and keyed.inventory.read_text() == text

    ran = keyed.inv("tune", *QUICK, "--save")
    found = ran.host["tune"]
    assert "earlier run's tuning has ended" in ran.err and "█" in ran.err and found["gain"] > 1.05
    assert [trial["settings"] for trial in found["trials"]].count({}) >= 2
    assert all(trial["memory"] and trial["per_client"] and not trial["error"] for trial in found["trials"])
    flags = found["best"]["serve"]["extra_args"]
    assert flags[:3] == ["--spec", "mtp", "--draft-tokens"] and " ".join(flags) in " ".join(keyed.argv)
    saved = keyed.inventory.read_text()
    assert saved.startswith("# ours\n") and yaml.safe_load(saved)["hosts"]["lab"]["serve"] == found["best"]["serve"]
    assert keyed.inv("provision").busy == [] and keyed.chat(key=snapshots.KEY) == GREETING and keyed.post() == 401


def test_the_server_is_back_after_a_cancel_a_killed_job_and_a_power_cut(box):
    unit, running = box.run(f"cat {UNIT}"), in_a_candidates_trial(box)
    box.inv("cancel")
    assert box.post() == GREETING and "cancelled; the server that was there is back" in running.wait(1).err

    in_a_candidates_trial(box).kill()
    box.run("systemctl kill --signal=KILL gpubox-ninfer-tune")
    assert is_as_before(box, unit)

    running = in_a_candidates_trial(box)
    box.guest.reboot()
    assert "cut short; the server that was there is back" in running.wait(1).err and box.post() == GREETING
    assert is_as_before(box, unit) and box.inv("provision").busy == []


def test_engines_that_crash_or_hang_win_nothing_and_the_server_is_back_when_time_is_up(box):
    box.put("/run/lab/spoil.sh", SPOIL_CANDIDATES)
    box.run("systemd-run sh /run/lab/spoil.sh")
    unit = box.run(f"cat {UNIT}")
    box.start("tune", *QUICK).until_said("trial 2,").kill()
    until(lambda: "--draft-tokens 5" in box.run("pgrep -a ninfer-serve", check=False))
    assert "other flags" in box.inv("tune", *LOAD, "--lossy", code=5).err and "on trial" in box.inv("bench", code=1).err
    ran = box.inv("tune", *LOAD)
    assert "attaching" in ran.err and "There is no gain" in ran.err and is_as_before(box, unit)
    assert (ran.host["tune"]["best"], ran.host["tune"]["gain"]) == ({}, 1) and ran.host["tune"]["trials"][1]["error"]
    assert "the time ran out before every setting was tried" in ran.err


def test_it_asks_first_and_refuses_what_could_not_work(box):
    started = box.show("InvocationID")
    assert "add --yes" in box.inv("tune", code=2).err
    terminal = box.terminal("tune")
    terminal.expect(r"the last load took \d+ s, so 10 min allow about \d+ trials")
    terminal.expect(r"out of service for up to 10 min\? \[y/N\] ")
    terminal.sendline("n")
    terminal.read()
    assert terminal.wait() == 2
    assert "lower --prompt-tokens" in box.inv("tune", "--yes", "--prompt-tokens", "8100", code=2).err
    assert "8192 runs, not 4096" in box.inv("tune", "--yes", settings={"serve.max_context": 4096}, code=2).err
    assert "--clients takes at most" in box.inv("tune", "--clients", "9999", code=2).err
    assert box.show("InvocationID") == started

    box.run("echo 9 > /etc/lab/load-seconds")
    box.inv("provision", settings={"serve.port": 9000})
    assert "serve.port: 9000 runs, not 8080" in box.inv("tune", "--yes", code=3).err
    assert "add --minutes 2" in box.inv("tune", *QUICK, settings={"serve.port": 9000}, code=2).err
    box.inv("stop")
    assert "not running" in box.inv("tune", "--yes", code=3).err


def test_on_the_real_engine_nonsense_is_rejected_and_what_cannot_fit_is_skipped(served):
    (recipe := served.folder / "odd.py").write_text(ODD_KNOBS)
    load = "--clients", "2", "--prompt-tokens", "10", "--output-tokens", "8", "--minutes", "5"
    ran = served.llama("tune", "--recipe", recipe, "--yes", *load)
    present, bogus, nonsense, sound = ran.host["tune"]["trials"][:4]
    assert present["settings"] == {} and sound["settings"] == {"serve": {"slots": 2}} and sound["tokens_per_second"]
    assert "does not accept a flag" in bogus["error"] and "present settings give 'The capital" in nonsense["error"]
    assert "would not fit, and are left out:\n    slots=256" in ran.err
    assert knows_paris(served) and props(served)["total_slots"] == 1 and served.llama("provision").busy == []
    assert not served.llama("doctor").host["diagnosis"]["fault"]


def test_every_knob_of_llama_cpp_on_a_cpu_is_one_that_the_real_engine_takes(served):
    load = "--clients", "2", "--prompt-tokens", "10", "--output-tokens", "8"
    trials = served.llama("tune", "--yes", *load).host["tune"]["trials"]
    tried = str([trial["settings"] for trial in trials])
    assert all(word in tried for word in ("slots", "--threads", "--ubatch-size", "--flash-attn"))
    assert [trial["error"] for trial in trials] == [None] * len(trials) and "cache_type" not in tried


def test_lossy_opens_the_smaller_caches_of_the_real_engine(served):
    load = "--prompt-tokens", "10", "--output-tokens", "8"
    trials = served.llama("tune", "--yes", "--lossy", *load).host["tune"]["trials"]
    assert any("q8_0" in str(trial["settings"]) and trial["tokens_per_second"] for trial in trials)


def test_lossy_opens_ninfers_profiles_at_the_same_context(box):
    trials = box.inv("tune", *QUICK, "--lossy").host["tune"]["trials"]
    profiled = [trial for trial in trials if "profile" in str(trial["settings"])]
    assert {(trial["settings"]["serve"]["max_context"], trial["error"]) for trial in profiled} == {(8192, None)}


def test_bench_with_several_clients_measures_only_the_server_that_is_described(box):
    figures = box.inv("bench", "--clients", "4", "--runs", "2", *LOAD, settings={"serve.port": 8080}).host["bench"]
    waits = sorted(sample["first_token_seconds"] for sample in figures["samples"])
    assert len(waits) == 8 and waits[3] <= figures["first_token_seconds"] <= waits[4]
    assert figures["p95"]["first_token_seconds"] == waits[-1] and figures["clients"] == 4
    for change in (
        {"serve.max_context": 4096},
        {"serve.profile": "fast"},
        {"model.preset": "gsq"},
        {"source.ref": "next"},
    ):
        assert "describes another" in box.inv("bench", settings=change, code=2).err


def test_provision_saves_only_what_worked_and_makes_a_missing_inventory(box):
    text, secret = box.inventory.read_text(), {"serve.environment.MY_TOKEN": "hunter22"}
    box.inv("provision", "--save", "--dry-run", settings={"serve.port": 9000})
    box.inv("provision", "--save", settings={"serve.max_context": 100_000}, code=1)
    assert "must be among the steps" in box.inv("provision", "--save", "--only", "tools", code=2).err
    assert box.inventory.read_text() == text
    ran = box.inv("provision", "--save", settings={"serve.port": 9000, **secret})
    assert "MY_TOKEN is not saved" in ran.err and "hunter22" not in box.inventory.read_text()
    assert box.inv("provision", settings=secret).busy == [] and box.chat(port=9000) == GREETING

    host = ["--host", f"ocadmin@{box.guest.address}"]
    sets = ["--set", f"ssh.identity_file={packages.keys() / 'id_ed25519'}", "--set", "ssh.known_hosts=known_hosts"]
    sets += as_flags({"model.size": box.world.model.size, "model.sha256": box.world.model.sha256})
    for inventory in (["--inventory", "new/box.yml"], []):
        gpubox("service", *host, *inventory, *sets, "--save", cwd=box.folder)
        assert gpubox("status", "--json", *host, *inventory, cwd=box.folder).host["ok"]
    assert (box.folder / "new/box.yml").read_text() == (box.folder / "inventories/hosts.yml").read_text()


def test_a_second_server_is_saved_beside_the_first_and_a_group_gets_its_own(box):
    inventory = yaml.safe_load(box.inventory.read_text())
    inventory["groups"]["rack"] = {"hosts": ["lab"]}
    box.inventory.write_text(yaml.safe_dump(inventory))
    first = inventory["hosts"]["lab"]
    box.inv("provision", "--save", settings={"instance": "second", "serve.port": 9000})
    assert box.inv("provision", host="lab-second").busy == [] and box.post(port=9000) == GREETING
    box.inv("provision", "--save", host="rack", settings={"serve.max_context": 4096})
    saved = yaml.safe_load(box.inventory.read_text())
    assert saved["hosts"]["lab"] == first and saved["groups"]["rack"]["serve"] == {"max_context": 4096}
