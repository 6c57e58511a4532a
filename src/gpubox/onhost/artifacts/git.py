"""A shallow clone at a wanted ref. Local edits are never overwritten, and only a complete clone gets the final name."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple, TypedDict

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
    full_id: str  # the commit, if the ref is a short id that the clone or a kept release knows
    origin: str
    exposed: bool  # git credentials are in a file that anybody can read
    fetched: dict[str, str]  # the url, ref and commit of the last fetch
    fetched_here: bool  # by this instance


class Remote(NamedTuple):
    """Where commits come from."""

    client: Client
    urls: list[str]
    tarball_hash: str  # of a bare repository in the controller's cache, whose branch `wanted` is the ref
    scratch: Path

    def fetch_into(self, clone: Path, ref: str) -> str:
        if self.tarball_hash:
            self.unpack_tarball()
            commit = fetch(self.client, clone, [str(self.scratch)], "wanted")
        else:
            commit = fetch(self.client, clone, self.urls, ref)
        files.remove(self.scratch)
        return commit

    def unpack_tarball(self) -> None:
        tarball = self.scratch / "source.tar"
        Downloader(self.client, FIX, "").obtain(
            {"path": "source", "size": None, "hash": self.tarball_hash}, [], tarball
        )
        commands.check_output("tar", "-xf", str(tarball), "-C", str(self.scratch), "--no-same-owner")


def run(path: str, *args: str) -> commands.Result:
    """Run git in this clone. If the clone is damaged, git does not go on to a repository further up."""
    return commands.run("git", "-C", path, f"--git-dir={path}/.git", f"--work-tree={path}", *args)


def tree(path: str, ignore: str = "") -> Tree:
    if not (os.path.isfile(f"{path}/.git") or os.path.exists(f"{path}/.git/index")):
        return {"commit": "", "edits": ""}
    outside = [f":!{ignore}"] if ignore else []
    status = run(path, *"status --porcelain=v2 --branch --no-renames -z -uall --".split(), *outside)
    head = re.match(r"# branch.oid ([0-9a-f]{40})", status.text)
    entries = status.text.split("\0")
    edited = [entry.split(" ", 8)[8] for entry in entries if entry.startswith("1 ")]
    edited += [entry[2:] for entry in entries if entry.startswith("? ") and entry.endswith(SOURCE_FILES)]
    edits = {name: hashlib.sha256(files.read(f"{path}/{name}").encode()).hexdigest() for name in edited}
    return {"commit": head[1] if head else "", "edits": files.digest(edits) if edits else ""}


def full_commit_id(path: str, ref: str) -> str:
    """Expand a short commit id, since a server takes only full ones. Under seven digits it is more likely a tag."""
    if not re.fullmatch(r"[0-9a-fA-F]{7,39}", ref):
        return ""
    known = [release["commit"] for release in in_use.stored_releases()]
    known.append(run(path, "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}").text)
    found = {commit for commit in known if commit.startswith(ref.lower())}
    return found.pop() if len(found) == 1 else ""


def has_commit(path: str, ref: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}", ref)) and not run(path, "cat-file", "-e", f"{ref}^{{commit}}").code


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
        "full_id": full_commit_id(path, ref),
        "origin": redaction.public_url(origin[1]) if origin else "",
        "exposed": bool(migrate.files_with_git_login(stamp, path)),
        "fetched": {name: redaction.public_url(value) for name, value in fetched.items()},
        "fetched_here": fetched == files.load(stamp).get(path, {}),
    }


def check_out(clone: Path, commit: str, ref: str) -> None:
    result = commands.run("git", "-C", str(clone), "checkout", "--quiet", "--detach", commit, seconds=600)
    if result.code:
        fix = f"commit or stash them in {clone}, then run again"
        raise Failure(f"cannot move to {ref} without overwriting local edits", fix, result.lines, NEEDS_PERSON)


def ensure(
    stamp: str,
    path: str,
    urls: list[str],
    ref: str,
    programs: list[str],
    network: NetworkOptions,
    manifest: str = "",
) -> None:
    """Clone the repository, or move the clone to the ref.

    `urls` ends with the repository's own. `programs` are put back if the new commit turns out to be bad. A clone's
    `manifest` is the hash of its one tarball in the controller's cache, which then takes the place of the URLs.
    """
    remote = Remote(Client(network), urls, manifest, scratch=Path(path).with_name(f".{Path(path).name}.parcel"))
    head = tree(path)["commit"]
    damaged = repair.is_damaged(path, head)
    if head and not damaged:
        commit = ref if has_commit(path, ref) else remote.fetch_into(Path(path), ref)
        if commit != head:
            commands.check_output("git", "-C", path, "update-ref", f"refs/gpubox/{head}", head)  # keeps local commits
            revert.save_checkpoint(stamp, path, head, programs)
            check_out(Path(path), commit, ref)
            meter.note(f"moved from {head[:12]} to {commit[:12]}")
    else:
        last_commit = stamps.merged(stamp).get(path, {}).get("commit", "")
        commit = clone_anew(remote, Path(path), ref, damaged, last_commit)
    stamps.note(stamp, path, {"url": redaction.public_url(urls[-1]), "ref": ref, "commit": commit})
    migrate.hide_git_login(stamp, path)


def clone_anew(remote: Remote, final: Path, ref: str, damaged: bool, last_commit: str) -> str:
    """Clone beside the final folder, move the clone into place, and return its commit."""
    fresh = final.with_name(f".{final.name}.cloning")
    files.remove(fresh)
    commands.check_output("git", "init", "--quiet", str(fresh))
    origin = redaction.public_url(remote.urls[-1])
    commands.check_output("git", "-C", str(fresh), "remote", "add", "origin", "--", origin)
    stays_at_last_commit = damaged and last_commit and ref == "HEAD"
    commit = remote.fetch_into(fresh, last_commit if stays_at_last_commit else ref)
    check_out(fresh, commit, ref)
    commands.check_output("sync", "--file-system", str(fresh))
    if damaged and commit == last_commit:
        repair.replace_git_folder(final, fresh)
        return commit
    ownership.note(final, may_change=True, now_at=fresh)
    if damaged:
        repair.replace_clone(final, fresh)
    else:
        fresh.rename(final)
    return commit
