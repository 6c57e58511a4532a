"""The tasks of a checkout: the user's, and the developers'."""

import os
import subprocess
import sys
from pathlib import Path

from invoke.collection import Collection
from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import task

from gpubox import tasks
from gpubox.__main__ import main

HERE = Path(__file__).parent


def run(*argv: str) -> None:
    """Run a program of this environment, in the checkout."""
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    if code := subprocess.run(argv, cwd=HERE, env=environment).returncode:
        raise Exit(code=code)


@task(
    auto_shortflags=False,
    help={
        "match": "Run only the tests that match this pytest -k expression.",
        "real": "Also run what takes too long for every run.",
    },
)
def test(context: Context, match: str = "", real: bool = False) -> None:
    """Run the tests: the unit tests anywhere, and the rest on the lab, which needs root on Linux."""
    if real:
        os.environ["GPUBOX_TEST_REAL"] = "1"
    run("python", "-m", "tests.lab", "test", *(["-k", match] if match else []))


@task
def lint(context: Context) -> None:
    """Run ruff, mypy, the import rules and shellcheck."""
    run("ruff", "check")
    run("ruff", "format", "--check")
    run("mypy")
    run("lint-imports")
    run("shellcheck", "inv", ".ci/run", *map(str, HERE.glob("tests/**/*.sh")))


@task(auto_shortflags=False, help={"recipe": "ninfer, a stand-in, or llama-cpp, which is real and takes a build."})
def demo(context: Context, recipe: str = "ninfer") -> None:
    """Boot a lab guest, provision it, print a chat answer, and remove the guest."""
    run("python", "-m", "tests.lab", "demo", recipe)


@task(
    auto_shortflags=False,
    help={"only": "A comma list of: rerun, rack, download, first-run, via, peers, offline, gateway, pool, pool-scale."},
)
def benchmark(context: Context, only: str = "") -> None:
    """Time gpubox, pyinfra and Ansible on the same lab guests, and print the ratios."""
    run("python", "-m", "benchmarks", *filter(None, only.split(",")))


@task
def up(context: Context) -> None:
    """Boot a bare lab guest, leave it running, and print the path of its inventory."""
    run("python", "-m", "tests.lab", "up")


@task
def down(context: Context) -> None:
    """Remove all that lab.up made."""
    run("python", "-m", "tests.lab", "down")


namespace = Collection(*tasks.namespace.tasks.values(), test, lint, demo, benchmark, Collection("lab", up, down))

if __name__ == "__main__":
    main(namespace, "./inv")
