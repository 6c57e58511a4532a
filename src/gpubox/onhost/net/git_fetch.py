"""Fetching a ref with git, through stalls and cuts."""

from __future__ import annotations

import re
from pathlib import Path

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


HELPER = '!printf "username=%s\\npassword=%s\\n" "$GPUBOX_USER" "$GPUBOX_PASSWORD" #'


def fetch(client: Client, repository: Path, urls: list[str], ref: str) -> str:
    """Fetch the ref into the repository, through stalls and cuts, and return its commit."""
    stall = stall_seconds(client.network)
    furthest = 0
    retry = Retry(client, [Source(url) for url in urls], f"{ref} of {urls[-1]}", FIX)

    def on_line(line: str) -> None:
        nonlocal furthest
        if count := re.match(r"(?:Receiving|Unpacking) objects: +(\d+)%", line):
            client.meter.progress("fetching", int(count[1]), 100, "%")
            if int(count[1]) > furthest:
                furthest = int(count[1])
                retry.progressed()

    def attempt(source: Source) -> None:
        for leftover in ("shallow.lock", ".git/shallow.lock"):  # of a fetch that was killed
            files.remove(repository / leftover)
        limits = ["-c", "http.lowSpeedLimit=1", "-c", f"http.lowSpeedTime={stall:.0f}"]
        whole = (repository / ".git/index").exists() and not (repository / ".git/shallow").exists()
        depth = [] if whole else ["--depth=1"]  # a person's full clone keeps its history
        url, user, password = redaction.split_login(source.url)
        login = ["-c", "credential.helper=", "-c", f"credential.helper={HELPER}"] if user else []
        argv = ["git", "-C", str(repository), *limits, *login, "fetch", "--progress", *depth, "--", url, ref]
        environment = {"LC_ALL": "C", "GPUBOX_USER": user, "GPUBOX_PASSWORD": password}
        result = commands.stream(argv, on_line, 3 * stall, environment)
        if result.code:
            cause = next((x for x in result.lines if x.startswith(("fatal:", "error:"))), "".join(result.lines[-1:]))
            raise AttemptFailed(cause, final=bool(re.search(REFUSALS, result.text)))

    client.meter.progress("fetching")
    retry.run(attempt)
    return commands.check_output("git", "-C", str(repository), "rev-parse", "FETCH_HEAD^{commit}")
