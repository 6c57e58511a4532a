"""The manual against the code, and the READMEs against the manual."""

import functools
import re
import shlex
import sys

import msgspec
import pytest
import yaml

from gpubox import __version__
from gpubox.diagnosis.checks import NAMES
from gpubox.onhost.runtime import errors, files
from gpubox.recipes.ninfer import flags as ninfer_flags
from gpubox.registry import RECIPES
from gpubox.settings.validation import keys_of
from gpubox.tasks import namespace
from tests.cli import gpubox
from tests.lab.system import CHECKOUT

CHANGELOG = CHECKOUT / "CHANGELOG.md"
MANUAL = sorted(CHECKOUT.glob("docs/*.md"))
READMES = [CHECKOUT / "README.md", CHECKOUT / "README.zh-CN.md"]
KEYS = {key for recipe in RECIPES.values() for key in keys_of(recipe)}


def read(path):
    return path.read_text("utf-8")


def section(name, title):
    return re.split(r"(?m)^## ", read(CHECKOUT / "docs" / name).partition(f"# {title}\n")[2])[0]


def rows(text):
    """Those of its tables, without their headings."""
    bodies = re.findall(r"(?m)^\|---.*\n((?:\|.*\n)+)", text)
    return [[cell.strip() for cell in line.split("|")[1:-1]] for body in bodies for line in body.splitlines()]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def flags_of(task):
    return {"--help", *(f"--{argument.names[0]}" for argument in namespace.tasks[task].get_arguments())}


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_setting_is_documented_with_its_default(recipe):
    table = rows(section("settings.md", "Every recipe") + section("settings.md", recipe))
    assert sorted(row[0].strip("`") for row in table) == sorted(set(keys_of(RECIPES[recipe])) - {"recipe"})
    defaults = msgspec.to_builtins(RECIPES[recipe]())
    for key, written, _ in table:
        part, *names = key.strip("`").split(".")
        default = functools.reduce(dict.get, names, defaults[part])
        if written.endswith("…`"):
            assert default.startswith(written.strip("`…")), key
        elif written.startswith("`"):
            assert default in (written.strip("`"), yaml.safe_load(written.strip("`"))), key
        elif written in ("none", "unset"):
            assert default is None, key
        else:  # words, for what depends on something else
            assert default is None or part in ("model", "python", "ssh"), key


def test_the_table_of_tasks_has_each_task_once():
    table = rows(section("tasks.md", "Tasks"))
    assert sorted(task for row in table for task in quoted(row[0])) == sorted(namespace.task_names)


def test_each_exit_code_is_documented_with_its_meaning():
    meanings = {int(code): meaning for code, meaning in rows(section("tasks.md", "Exit codes"))}
    words = {0: "done", errors.FAILED: "failed", errors.USAGE: "usage", errors.NEEDS_PERSON: "needs a person"}
    words |= {errors.UNREACHABLE: "cannot connect", errors.LOCKED: "another run", errors.INTERRUPTED: "interrupted"}
    assert meanings.keys() == words.keys() and all(word in meanings[code] for code, word in words.items())


def test_the_table_of_checks_has_each_check_once():
    assert sorted(name for row in rows(section("hosts.md", "Preflight")) for name in quoted(row[0])) == sorted(NAMES)


def test_each_profile_is_documented_with_its_context_and_slots():
    table = rows(section("ninfer.md", "Profiles"))
    written = {name: (row[1].replace(",", ""), row[2]) for row in table for name in quoted(row[0])}
    profiles = ninfer_flags.PROFILES.items()
    assert written == {name: (flags["--max-context"], flags.get("--max-concurrency", "1")) for name, flags in profiles}


def test_each_stored_record_is_documented_with_its_version():
    table = rows(section("architecture.md", "Stored formats"))
    assert max(int(row[1]) for row in table) == files.FORMAT
    assert all(row[2] <= __version__ for row in table)
    code = "".join(map(read, (CHECKOUT / "src/gpubox/onhost").rglob("*.py")))
    stored = set(re.findall(r"""["/]([a-z][a-z-]*\.(?:json|env|pyz))["']""", code))
    of_steps, volatile = (
        {f"{task}.json" for task in namespace.task_names},
        {"holder.json", "gateway-counts.json", "pool-refusals.json"},
    )
    of_models = {"params.json", "modules.json"}
    assert stored - of_steps - volatile - of_models <= {
        text.rpartition("/")[2] for row in table for text in quoted(row[0])
    }


@pytest.mark.parametrize("path", [*READMES, CHANGELOG, *MANUAL], ids=lambda path: path.name)
def test_commands_use_real_tasks_flags_and_settings(path):
    developers = "test|lint|demo|benchmark|lab"
    for task, rest in re.findall(
        rf"(?m)(?:(?<!# )\./inv|`gpubox|^(?:\$ )?gpubox(?=.* --)) (?!{developers})([a-z]+)([^`#>|\n]*)", read(path)
    ):
        assert {word for word in shlex.split(rest) if word.startswith("--")} <= flags_of(task), task
    sections = "|".join({key.partition(".")[0] for key in KEYS if "." in key})
    named = set(re.findall(rf"(?:`|--set )((?:{sections})\.[a-z_0-9]+)(?=[`=:])", read(path)))
    known = KEYS | {key.rpartition(".")[0] for key in KEYS}  # a section may hold another
    assert {key for key in named if not key.endswith((".json", ".py", ".log", ".service"))} <= known


@pytest.mark.parametrize("path", MANUAL, ids=lambda path: path.name)
def test_a_page_opens_with_an_example_and_both_readmes_list_it(path):
    assert "```" in "".join(read(path).splitlines()[:7])
    assert all(f"](docs/{path.name}) |" in text for text in map(read, READMES))


def test_the_chinese_readme_has_the_english_ones_commands_links_and_figures():
    def facts(text):
        blocks = [line.partition(" #")[0].strip() for block in text.split("```")[1::2] for line in block.splitlines()]
        prose = "".join(text.split("```")[::2])
        links = re.findall(r"\]\((?!README)(.*?)\)", prose)
        return blocks, sorted(quoted(prose)), sorted(links), sorted(re.findall(r"\d[\d.]*\d|\d", prose))

    english, chinese = (facts(read(path)) for path in READMES)
    assert chinese == english


def test_links_lead_somewhere():
    for path in (*READMES, CHANGELOG, *MANUAL):
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", read(path)):
            target = path.parent / link if link else path
            assert target.exists(), (path, link)
            titles = re.findall(r"(?m)^#+ (.*)", read(target)) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in anchors, (path, anchor)


def test_the_architectures_example_is_a_step():
    example = read(CHECKOUT / "docs/architecture.md").split("```")[1].removeprefix("python")
    head = "from gpubox.step import *\nfrom gpubox.remote.calls import call\nfrom gpubox.onhost.runtime import files\n"
    asked = "print(Motd().probe(None).name, *(bool(Motd().plan(text, None).job) for text in ('', 'Hello\\n')))"
    assert gpubox("-c", head + example + asked, program=[sys.executable]).out == "runtime.files:read True False\n"
