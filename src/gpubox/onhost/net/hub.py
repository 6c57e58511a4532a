"""Model hubs: which files a model has at one commit, and where each is. Hugging Face, its mirrors, ModelScope."""

from __future__ import annotations

import functools
import json
import re
from pathlib import PurePosixPath
from typing import Any, Callable, Iterable, TypedDict
from urllib.parse import quote, urlsplit

from ..runtime.errors import Failure
from . import gguf, safetensors
from .gguf import Choice
from .part import Item
from .transfer import hasher
from .web import AttemptFailed, Client, Gated, Retry, Source

MIRROR = "https://hf-mirror.com"
USE_MIRROR = f"if the hub is blocked, this trusts a stranger's mirror in its place: --set model.endpoints={MIRROR}"
FIX = "on a bad network try again, or try other model.endpoints, network.proxy, or --via controller"
NAME_FIX = (
    "check the name in --model, or model.repo, model.file, model.revision and model.endpoints. "
    "A private model needs HF_TOKEN, and a file on the host is model.path"
)


class Wanted(TypedDict):
    repo: str
    revision: str
    file: str | None  # None for the whole repository, or for what one of the next two chooses of it
    gguf: Choice | None
    safetensors: safetensors.Choice | None
    size: int | None
    sha256: str | None
    endpoints: list[str]
    tokens: dict[str, str]  # by endpoint


class Manifest(TypedDict):
    commit: str
    files: list[Item]
    versions: dict[str, str]  # by path: ModelScope names a commit for each file, and none for the whole


def total_size(items: Iterable[Item]) -> int:
    return sum(item["size"] or 0 for item in items)


def identity(wanted: Wanted) -> list[object]:
    """Return what tells one request for a model from another."""
    part = wanted["file"] or wanted["gguf"] or wanted["safetensors"]
    return [wanted["repo"], wanted["revision"], part, wanted["size"], wanted["sha256"]]


def pinned(wanted: Wanted) -> Manifest | None:
    """Return the manifest, if the settings alone give it."""
    if not (wanted["file"] and wanted["size"] and wanted["sha256"]):
        return None
    item: Item = {"path": wanted["file"], "size": wanted["size"], "hash": wanted["sha256"]}
    return {"commit": wanted["revision"], "files": [item], "versions": {}}


def is_modelscope(endpoint: str) -> bool:
    return "modelscope" in urlsplit(endpoint).netloc


def is_commit(revision: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}", revision))


def modelscope_revisions(wanted: Wanted, has_hash: bool) -> list[str]:
    """Return the revisions to try on ModelScope, which does not know Hugging Face's commits.

    A file whose hash is known may come from the main branch instead.
    """
    revision = "master" if wanted["revision"] == "main" else wanted["revision"]
    return [revision, "master"] if has_hash and is_commit(revision) else [revision]


def sources(wanted: Wanted, manifest: Manifest, path: str) -> list[Source]:
    """Return the URLs of one file, on all the hubs."""
    found = []
    for endpoint in wanted["endpoints"]:
        root = endpoint
        revisions = [manifest["commit"]]
        if is_modelscope(endpoint):
            root = f"{endpoint}/models"
            version = manifest["versions"].get(path)
            revisions = [version] if version else modelscope_revisions(wanted, has_hash=True)
        for revision in revisions:
            url = file_url(root, wanted["repo"], revision, path)
            found.append(Source(url, wanted["tokens"].get(endpoint, ""), is_hub=True))
    return found


def ask_hubs(client: Client, wanted: Wanted, ask: Callable[[Source], Manifest]) -> Manifest:
    client.meter.progress("asking the hub")
    hubs = [Source(endpoint, wanted["tokens"].get(endpoint, ""), is_hub=True) for endpoint in wanted["endpoints"]]
    advice = ""

    def ask_or_advise(hub: Source) -> Manifest:
        nonlocal advice
        try:
            return ask(hub)
        except AttemptFailed as error:
            if not (advice or error.final or MIRROR in wanted["endpoints"]):
                advice = f"\n{USE_MIRROR}"
                client.meter.note(USE_MIRROR)  # at once, since the failure itself may be ten minutes away
            raise

    try:
        return Retry(client, hubs, f"{wanted['repo']} at {wanted['revision']}", FIX, NAME_FIX).run(ask_or_advise)
    except Failure as failure:
        failure.message += advice
        raise


def browse(client: Client, wanted: Wanted) -> Manifest:
    """List every file at the revision, without fixing that to a commit."""

    def ask(hub: Source) -> Manifest:
        if is_modelscope(hub.url):
            return list_modelscope(client, hub, wanted)
        listing = list_tree(client, hub, wanted["repo"], wanted["revision"])
        return {"commit": wanted["revision"], "files": listing, "versions": {}}

    return ask_hubs(client, wanted, ask)


def file_url(root: str, repo: str, revision: str, path: str) -> str:
    return f"{root}/{quote(repo)}/resolve/{quote(revision, safe='')}/{quote(path)}"


def resolve(client: Client, wanted: Wanted) -> Manifest:
    """Fix the revision to a commit, and learn what the settings leave out."""
    given = pinned(wanted)
    if given and is_commit(wanted["revision"]):
        return given

    def ask(hub: Source) -> Manifest:
        if is_modelscope(hub.url):
            return given or list_modelscope(client, hub, wanted)
        commit = find_commit(client, hub, wanted)
        listing = given["files"] if given else list_tree(client, hub, wanted["repo"], commit)
        return {"commit": commit, "files": listing, "versions": {}}

    manifest = ask_hubs(client, wanted, ask)
    manifest["files"] = wanted_files(client, wanted, manifest)
    first = manifest["files"][0]
    first["size"] = wanted["size"] or first["size"]
    first["hash"] = wanted["sha256"] or first["hash"]
    for item in manifest["files"]:
        require_safe(item)
    return manifest


def wanted_files(client: Client, wanted: Wanted, manifest: Manifest) -> list[Item]:
    listing = manifest["files"]
    if wanted["safetensors"]:
        read = functools.partial(read_text, client, wanted, manifest)
        listing = safetensors.choose(wanted["repo"], listing, wanted["safetensors"], read)
    if wanted["gguf"]:
        listing = gguf.choose(wanted["repo"], listing, wanted["gguf"])
    chosen = [item for item in listing if wanted["file"] in (None, item["path"])]
    if not chosen:
        names = ", ".join(item["path"] for item in listing[:20])
        raise Failure(f"{wanted['repo']} has no file {wanted['file'] or 'at all'}; it has: {names}", NAME_FIX)
    return chosen


def read_text(client: Client, wanted: Wanted, manifest: Manifest, path: str) -> str:
    """Download one of the repository's small files into memory, and verify it."""
    item = next(item for item in manifest["files"] if item["path"] == path)
    size = item["size"] or 0
    if size > safetensors.MOST_JSON_BYTES:
        raise Failure(f"{path} of {wanted['repo']} is absurdly large: {size} bytes", "choose another repository")

    def download(source: Source) -> str:
        data = bytearray()
        with client.get(source) as response:
            for chunk in response.body:
                data += chunk
                if len(data) > size:
                    break
        state = hasher(item["hash"], size)
        state.update(data)
        if state.hexdigest() != item["hash"]:
            raise AttemptFailed("other bytes than the listing promises", answered=True)
        return data.decode("utf-8-sig", errors="replace")

    return Retry(client, sources(wanted, manifest, path), path, FIX, NAME_FIX).run(download)


def require_safe(item: Item) -> None:
    path = PurePosixPath(item["path"])
    is_outside = path.is_absolute() or ".." in path.parts or not path.parts or re.search(r"[\\:\0]", item["path"])
    if is_outside or not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", item["hash"]):
        raise Failure(f"the hub lists {item['path']!r}, which is outside the model's folder or has no hash", FIX)


def get_json(client: Client, source: Source) -> tuple[Any, dict[str, str]]:
    with client.get(source) as response:
        try:
            return json.loads(b"".join(response.body)), response.headers
        except ValueError:
            raise AttemptFailed("a page in place of the listing", answered=True) from None


def find_commit(client: Client, hub: Source, wanted: Wanted) -> str:
    if is_commit(wanted["revision"]):
        return wanted["revision"]
    path = wanted["file"]
    if not path:
        listing = list_tree(client, hub, wanted["repo"], wanted["revision"])
        path = listing[0]["path"] if listing else "README.md"
    url = file_url(hub.url, wanted["repo"], wanted["revision"], path)
    with client.get(hub._replace(url=url), method="HEAD") as response:
        if "x-repo-commit" not in response.headers:
            raise AttemptFailed("an answer that names no commit", answered=True)
        return response.headers["x-repo-commit"]


def list_tree(client: Client, hub: Source, repo: str, revision: str) -> list[Item]:
    tree = f"{hub.url}/api/models/{quote(repo)}/tree/{quote(revision, safe='')}"
    query = "recursive=true"
    items: list[Item] = []
    asked = set()
    while query and query not in asked:
        asked.add(query)
        entries, headers = get_json(client, hub._replace(url=f"{tree}?{query}"))
        if not isinstance(entries, list):
            raise AttemptFailed(f"not a listing: {str(entries)[:80]}", answered=True)
        items += [
            {"path": entry["path"], "size": entry["size"], "hash": (entry.get("lfs") or entry)["oid"]}
            for entry in entries
            if entry["type"] == "file"
        ]
        # A mirror's link names the hub behind it, so only the link's query is used.
        link = re.search(r'<([^>]*)>;\s*rel="next"', headers.get("link", ""))
        query = urlsplit(link[1]).query if link else ""
    if any(item["hash"].startswith("*") for item in items):
        raise Gated("its files' hashes are hidden", answered=True)
    return items


def modelscope_files(client: Client, hub: Source, repo: str, revision: str) -> list[dict[str, Any]]:
    """List the files at the revision. For a commit that ModelScope does not know, there are none."""
    url = f"{hub.url}/api/v1/models/{quote(repo)}/repo/files?Revision={quote(revision, safe='')}&Recursive=True"
    try:
        answer, _ = get_json(client, hub._replace(url=url))
    except AttemptFailed as error:
        if error.final and is_commit(revision):
            return []
        raise
    return [entry for entry in (answer.get("Data") or {}).get("Files") or [] if entry["Type"] != "tree"]


def list_modelscope(client: Client, hub: Source, wanted: Wanted) -> Manifest:
    revisions = modelscope_revisions(wanted, has_hash=bool(wanted["file"] and wanted["sha256"]))
    listings = (modelscope_files(client, hub, wanted["repo"], revision) for revision in revisions)
    entries: list[dict[str, Any]] = next(filter(None, listings), [])
    if not entries and is_commit(wanted["revision"]):
        text = "no such commit (it does not know Hugging Face's; model.revision=main takes what it has now)"
        raise AttemptFailed(text, final=True, answered=True)
    return {
        "commit": wanted["revision"],
        "files": [{"path": entry["Path"], "size": entry["Size"], "hash": entry["Sha256"]} for entry in entries],
        "versions": {entry["Path"]: entry["Revision"] for entry in entries if entry.get("Revision")},
    }
