"""Fetching a ref with git, through stalls and cuts."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Callable

from ..runtime import commands, files, redaction
from .web import AttemptFailed, Client, Retry, Source, stall_seconds

FIX = (
    "check source.url and source.ref (a branch, a tag or a whole commit id); "
    "on a bad network set network.github_proxy or network.proxy, or use --via controller"
)


REFUSALS = (
    r"couldn't find remote ref|not our ref|unadvertised object|not found"
    r"|could not read Username|Authentication failed|not appear to be"
)


CREDENTIAL_HELPER = '!printf "username=%s\\npassword=%s\\n" "$GPUBOX_USER" "$GPUBOX_PASSWORD" #'


def fetch(client: Client, repository: Path, urls: list[str], ref: str) -> str:
    """Fetch the ref into the repository, through stalls and cuts, and return its commit."""
    retry = Retry(client, [Source(url) for url in urls], f"{ref} of {urls[-1]}", FIX)
    furthest = 0

    def on_line(line: str) -> None:
        nonlocal furthest
        if found := re.match(r"(?:Receiving|Unpacking) objects: +(\d+)%", line):
            percent = int(found[1])
            client.meter.progress("fetching", percent, 100, "%")
            if percent > furthest:
                furthest = percent
                retry.progressed()

    def fetch_from(source: Source) -> None:
        attempt(repository, source.url, ref, stall_seconds(client.network, source.waited), on_line)

    client.meter.progress("fetching")
    retry.run(fetch_from)
    return commands.check_output("git", "-C", str(repository), "rev-parse", "FETCH_HEAD^{commit}")


def git_file(repository: Path, name: str) -> Path:
    """Return where git keeps a file of its own. For a worktree or a submodule, that is outside the folder."""
    return repository / commands.check_output("git", "-C", str(repository), "rev-parse", "--git-path", name)


def attempt(repository: Path, url: str, ref: str, stall: float, on_line: Callable[[str], None]) -> None:
    files.remove(git_file(repository, "shallow.lock"))  # left by a fetch that was killed
    url, user, password = redaction.split_login(url)
    git = ["git", "-C", str(repository), "-c", "http.lowSpeedLimit=1", "-c", f"http.lowSpeedTime={stall:.0f}"]
    if user:
        git += ["-c", "credential.helper=", "-c", f"credential.helper={CREDENTIAL_HELPER}"]
    is_full_clone = git_file(repository, "index").exists() and not git_file(repository, "shallow").exists()
    depth = [] if is_full_clone else ["--depth=1"]  # the user's full clone keeps its history
    environment = {"LC_ALL": "C", "GPUBOX_USER": user, "GPUBOX_PASSWORD": password}
    result = commands.stream([*git, "fetch", "--progress", *depth, "--", url, ref], on_line, 3 * stall, environment)
    if result.code:
        errors = [line for line in result.lines if line.startswith(("fatal:", "error:"))]
        cause = errors[0] if errors else "".join(result.lines[-1:])
        raise AttemptFailed(cause, final=bool(re.search(REFUSALS, result.text)))
