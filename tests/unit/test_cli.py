"""The command line itself."""

import os
import re
import subprocess
import sys

import pytest
from invoke import Context

from gpubox import __version__
from gpubox.runner.fleet import Fleet
from gpubox.tasks import namespace, request
from gpubox.tasks.chat import with_text_flag
from gpubox.tasks.command import HELP
from gpubox.tasks.request import Request
from tests.cli import GPUBOX, gpubox
from tests.lab.system import CHECKOUT


@pytest.mark.parametrize(
    "args, said",
    [
        ("provision", "say which host"),
        ("provision --dryrun", "did you mean --dry-run?"),
        ("provison", "did you mean provision?"),
        ("run", "gpubox chat --host"),
        ("ps", "gpubox status --host"),
        ("rm", "gpubox uninstall --host"),
        ("lgos", "did you mean logs?"),
        ("xyzzy", "choose from: provision, chat, status"),
        ("provision --host 127.0.0.1:1 --set context=32k", "did you mean serve.max_context?"),
        ("provision --host 127.0.0.1:1 --set serve.slot=2", "did you mean slots?"),
        ("provision --host 127.0.0.1:1 --unset serve.prot", "did you mean port?"),
        ("provision --host 127.0.0.1:1 --add", "--add goes with --model"),
        ("chat --host 127.0.0.1:1", "give a text"),
        ("provision gpu1", "gpu1 needs a flag before it, such as --host"),
        ("--host gpu1 provision", "name a task before --host"),
        ("provision --inventory", "needed value"),
        ("provision --host 127.0.0.1:1 --set --json", "--set needed value"),
        ("provision --host 127.0.0.1:1 --forks many", "whole number"),
        ("provision --host 127.0.0.1:1 --only nope", "it has: driver, tools"),
        ("provision --host 127.0.0.1:1 --via pigeon", "takes peers"),
        ("provision --host 127.0.0.1:1 --skip-check disc", "did you mean disk?"),
        ("provision --host 127.0.0.1:1 --set serve.port", "key.path=value"),
        ("provision --host=-oProxyCommand=x", "an address or a host name"),
        ("provision --host 127.0.0.1:1 --inventory absent.yml", "cannot be read"),
        (
            "cuda --host 127.0.0.1:1 --recipe paddleocr-vl",
            "it has: driver, model, python, packages, gateway, service, verify",
        ),
        ("restart --host 127.0.0.1:1 --dry", "no dry run"),
        ("doctor --log absent", "cannot be read"),
    ],
)
def test_bad_usage_exits_2(tmp_path, args, said):
    ran = gpubox(*args.split(), code=2, cwd=tmp_path)
    assert said in ran.err and ran.out == ""


def test_a_key_with_a_line_break_is_refused(tmp_path):
    assert "GPUBOX_API_KEY" in gpubox("render", env={"GPUBOX_API_KEY": "a\nb"}, code=2, cwd=tmp_path).err


@pytest.mark.parametrize("args", ["--help", "provision -h", "render", "config"])
def test_offline_tasks_leave_the_ssh_stack_alone(tmp_path, args):
    imported = gpubox(*args.split(), env={"PYTHONPROFILEIMPORTTIME": 1}, cwd=tmp_path).err
    assert "gpubox.tasks" in imported and not re.search(r"paramiko|fabric|\brequests\b", imported)


@pytest.fixture(scope="module")
def helps():
    """By task and flag. Invoke gives a task's only once, so they come from a process of their own."""
    each = (
        "{name: {flag.names[0]: flag.help for flag in task.get_arguments()} for name, task in namespace.tasks.items()}"
    )
    script = f"import json; from gpubox.tasks import namespace; print(json.dumps({each}))"
    return gpubox("-c", script, program=[sys.executable]).json


def test_no_two_flags_of_a_task_have_one_help_and_none_is_left_over(helps):
    assert all(len(set(texts.values())) == len(texts) for texts in helps.values())
    assert {text for texts in helps.values() for text in texts.values()} == set(HELP.values())


@pytest.mark.parametrize("task", ["provision", "logs", "bench", "tune"])
def test_a_default_in_the_help_is_the_one_that_the_task_takes(task, helps, monkeypatch, tmp_path):
    taken, real = {}, request.number

    def number(flag, written, default, most=1):
        taken[flag] = default
        return real(flag, written, default)

    monkeypatch.setattr(request, "number", number)
    monkeypatch.setattr(Fleet, "run", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    namespace.tasks[task](Context(), host=["127.0.0.1:1"])
    said = {flag: re.search(r"Default: (\d+)\.", text) for flag, text in helps[task].items()}
    stated = {flag: int(found[1]) for flag, found in said.items() if found}
    assert "forks" in stated and stated.items() <= taken.items()


@pytest.mark.parametrize(
    "task, lines",
    [
        ("driver", ["ninfer: Install NVIDIA's driver if the cards have none.", "paddleocr-vl: Find the CoreX SDK."]),
        ("libs", ["ninfer: Install ffmpeg, libavformat-dev, libavcodec-dev and more with apt."]),
        ("provision", ["ninfer: Qwen3.8-27B under NInfer, on two V100s."]),
    ],
)
def test_a_tasks_help_has_what_each_recipe_does(task, lines):
    assert set(lines) <= {line.strip() for line in gpubox(task, "--help").out.splitlines()}


def test_it_tells_its_version():
    assert gpubox("--version").out == f"gpubox {__version__}\n"


def test_plain_inv_offers_the_same_tasks_and_more():
    listed = set(gpubox("--complete", program=[sys.executable, "-m", "invoke"], cwd=CHECKOUT).out.split())
    own = set(gpubox("--complete", "--", "gpubox").out.split())
    assert own == set(namespace.task_names) and listed - own == {
        "test",
        "lint",
        "demo",
        "benchmark",
        "lab.up",
        "lab.down",
    }


@pytest.mark.parametrize(
    "args", ["--help", "provision --help", "config --json", "config", "status --json --host 127.0.0.1:1"]
)
def test_a_closed_pipe_ends_it_quietly(tmp_path, args):
    reader, writer = os.pipe()
    os.close(reader)
    ran = subprocess.run([GPUBOX, *args.split()], stdout=writer, stderr=subprocess.PIPE, text=True, cwd=tmp_path)
    os.close(writer)
    assert ran.returncode == 1 and "BrokenPipe" not in ran.stderr and "Traceback" not in ran.stderr


@pytest.mark.parametrize(
    ("task", "kept"), [("fit", "--set instance=b --set serve.port=1"), ("logs", "--set instance=b")]
)
def test_a_printed_command_keeps_the_settings_that_its_task_uses(task, kept):
    request = Request(None, ["a.yml", "b.yml"], "", "", ["instance=b", "serve.port=1"], False, "", False)
    assert request.spelled(task, "h").endswith(f" {task} --host h --inventory a.yml --inventory b.yml {kept}")


def test_help_opens_with_the_main_command_and_lists_each_task_once_in_its_group():
    said = gpubox("--help").out
    assert said.splitlines()[2].startswith("  gpubox provision --host ") and "--echo" not in said
    _, *parts = re.split(r"(?m)^([A-Z][a-z ]+):\n", said[said.index("Every day:") :])
    groups = {title: re.findall(r"(?m)^  (\w+)", text) for title, text in zip(parts[::2], parts[1::2], strict=True)}
    assert list(groups) == ["Every day", "Operate", "Plan and measure", "Offline", "Single steps"]
    assert groups["Every day"][:3] == ["provision", "chat", "status"]
    assert sorted(name for names in groups.values() for name in names) == sorted(namespace.task_names)


@pytest.mark.parametrize(
    "fix, typed, has_entry, repeats",
    [
        ("make room", {}, False, True),
        ("sudo dpkg --configure -a", {}, False, True),
        ("on a bad network try again, or try other model.endpoints", {"model": "a/b"}, False, True),
        ("choose one: --model a/b:QUANT", {"model": "a/b:X"}, True, False),
        ("reboot the host: {inv} provision --reboot", {}, True, False),
        ("lower serve.max_context", {}, True, True),
        ("lower serve.max_context", {}, False, False),
        ("lower serve.max_context", {"set": ["serve.max_context=1m"]}, True, False),
    ],
)
def test_a_command_is_repeated_only_if_it_can_work(fix, typed, has_entry, repeats):
    request = Request(None, None, "", typed.get("model", ""), typed.get("set"), False, "", False)
    assert request.outlasts(fix, has_entry) == repeats


@pytest.mark.parametrize(
    "typed, passed",
    [
        (["--host", "a", "Why", "not?"], ["--host", "a", "--text=Why not?"]),
        (["status", "--json", "--host=a"], ["--json", "--host=a", "--text=status"]),
        (["- a list", "--host", "a"], ["--host", "a", "--text=- a list"]),
        (["--host", "a", "--", "--help"], ["--host", "a", "--text=--help"]),
        (["--host", "a"], ["--host", "a"]),
    ],
)
def test_chats_words_need_no_flag(typed, passed):
    assert with_text_flag(typed) == passed
