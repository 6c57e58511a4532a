"""A shallow clone at a wanted ref. Local edits are never overwritten, and a cut clone never has the final name."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from typing import TypedDict

from .. import migrate
from ..net.download import Downloader
from ..net.git_fetch import FIX, fetch
from ..net.web import Client, NetworkOptions
from ..runtime import commands, files, ownership, redaction, stamps
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.meter import meter
from . import in_use, repair, revert

SOURCE_FILES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".inl", ".inc", ".cmake", "CMakeLists.txt")


class Tree(TypedDict):
    commit: str  # "" when there is no clone, or no git to ask
    edits: str  # a digest of the local edits, "" when there are none


class Facts(Tree):
    occupied: bool  # something is there, clone or not
    resolved: str  # what the wanted ref means in this clone
    whole: str  # the commit, if the ref is a short id that the clone or a kept release knows
    origin: str
    exposed: bool  # a login lies where anybody can read it
    fetched: dict[str, str]  # the url, ref and commit of the last fetch
    fetched_here: bool  # by this instance


def ask(path: str, *args: str) -> commands.Result:
    """With the folder named, git does not go on to a repository further up when this one is damaged."""
    return commands.run("git", "-C", path, f"--git-dir={path}/.git", f"--work-tree={path}", *args)


def tree(path: str, ignore: str = "") -> Tree:
    if not (os.path.isfile(f"{path}/.git") or os.path.exists(f"{path}/.git/index")):
        return {"commit": "", "edits": ""}
    outside = [f":!{ignore}"] if ignore else []
    status = ask(path, *"status --porcelain=v2 --branch --no-renames -z -uall --".split(), *outside)
    head = re.match(r"# branch.oid ([0-9a-f]{40})", status.text)
    entries = status.text.split("\0")
    edited = [entry.split(" ", 8)[8] for entry in entries if entry.startswith("1 ")]
    edited += [entry[2:] for entry in entries if entry.startswith("? ") and entry.endswith(SOURCE_FILES)]
    edits = {name: hashlib.sha256(files.read(f"{path}/{name}").encode()).hexdigest() for name in edited}
    return {"commit": head[1] if head else "", "edits": files.digest(edits) if edits else ""}


def whole_id(path: str, ref: str) -> str:
    """A server takes only whole ids. Under seven digits it is more likely a tag, such as b12651."""
    if not re.fullmatch(r"[0-9a-fA-F]{7,39}", ref):
        return ""
    known = [release["commit"] for release in in_use.stored_releases()]
    known.append(ask(path, "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}").text)
    found = {commit for commit in known if commit.startswith(ref.lower())}
    return found.pop() if len(found) == 1 else ""


def has_commit(path: str, ref: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}", ref)) and not ask(path, "cat-file", "-e", f"{ref}^{{commit}}").code


def inspect(stamp: str, path: str, ref: str, ignore: str) -> Facts:
    now = tree(path, ignore)
    fetched = stamps.merged(stamp).get(path, {})
    if not now["commit"] and os.path.exists(f"{path}/.git") and commands.run("git", "--version").code:
        now["commit"] = fetched.get("commit", "")  # git itself is missing, which is another step's concern
    resolved = ""
    if now["commit"] and ref not in ("HEAD", fetched.get("ref")):
        resolved = commands.run("git", "-C", path, "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}").text
    origin = re.search(r'\[remote "origin"\][^\[]*?url = (.*)', files.read(f"{path}/.git/config"))
    return {
        "commit": now["commit"],
        "edits": now["edits"],
        "occupied": os.path.isdir(path) and bool(os.listdir(path)),
        "resolved": resolved,
        "whole": whole_id(path, ref),
        "origin": redaction.public_url(origin[1]) if origin else "",
        "exposed": bool(migrate.files_with_git_login(stamp, path)),
        "fetched": {name: redaction.public_url(value) for name, value in fetched.items()},
        "fetched_here": fetched == files.load(stamp).get(path, {}),
    }


def receive(client: Client, sha256: str, folder: Path) -> str:
    """Download and unpack the controller's tarball of a bare repository, and return that repository's path."""
    tarball = folder / "source.tar"
    Downloader(client, FIX, "").obtain({"path": "source", "size": None, "hash": sha256}, [], tarball)
    commands.check_output("tar", "-xf", str(tarball), "-C", str(folder), "--no-same-owner")
    return str(folder)


def check_out(clone: Path, commit: str, ref: str) -> None:
    result = commands.run("git", "-C", str(clone), "checkout", "--quiet", "--detach", commit, seconds=600)
    if result.code:
        fix = f"commit or stash them in {clone}, then run again"
        raise Failure(f"cannot move to {ref} without overwriting local edits", fix, result.lines, NEEDS_PERSON)


def put_in_place(fresh: Path, final: Path, damaged: bool, is_same_commit: bool) -> None:
    commands.check_output("sync", "--file-system", str(fresh))
    if not (damaged and is_same_commit):
        ownership.note(final, grows=True, now_at=fresh)
    if damaged:
        repair.replace_damaged(final, fresh, is_same_commit)
    else:
        fresh.rename(final)


def ensure(
    stamp: str,
    path: str,
    urls: list[str],
    ref: str,
    built: list[str],
    network: NetworkOptions,
    manifest: str = "",
) -> None:
    """`urls` ends with the repository's own. `built` are the files to put back if the new commit is no good."""
    client = Client(network)
    final = Path(path)
    before = tree(path)["commit"]
    damaged = repair.is_damaged(path, before)
    last = stamps.merged(stamp).get(path, {}).get("commit", "")
    before = "" if damaged else before
    clone = final if before else final.with_name(f".{final.name}.cloning")
    parcel = final.with_name(f".{final.name}.parcel")
    if not before:
        files.remove(clone)
        commands.check_output("git", "init", "--quiet", str(clone))
        commands.check_output("git", "-C", str(clone), "remote", "add", "origin", "--", redaction.public_url(urls[-1]))
    if before and has_commit(path, ref):
        commit = ref
    elif manifest:
        commit = fetch(client, clone, [receive(client, manifest, parcel)], "wanted")
    else:
        commit = fetch(client, clone, urls, last if damaged and last and ref == "HEAD" else ref)
    files.remove(parcel)
    if not before:
        check_out(clone, commit, ref)
        put_in_place(clone, final, damaged, commit == last)
    elif commit != before:
        commands.check_output(
            "git", "-C", path, "update-ref", f"refs/gpubox/{before}", before
        )  # local commits stay reachable
        revert.save_checkpoint(stamp, path, before, built)
        check_out(final, commit, ref)
        meter.note(f"moved from {before[:12]} to {commit[:12]}")
    stamps.note(stamp, path, {"url": redaction.public_url(urls[-1]), "ref": ref, "commit": commit})
    migrate.hide_git_login(stamp, path)
