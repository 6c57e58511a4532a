"""What a GGUF model is made of, learnt from its header alone: on a hub, or on this disk."""

from __future__ import annotations

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Iterator, TypedDict

from ..net import gguf, gguf_header, hub
from ..net.gguf_header import Header
from ..net.part import Item
from ..net.plain_http import by_urllib
from ..net.transfer import MIB, locate
from ..net.web import AttemptFailed, Client, NetworkOptions, Retry, Source

FIRST_PIECE = MIB // 8
LARGEST_PIECE = 8 * MIB  # a later shard's header is small, and a tokenizer is not
PATIENCE = 20


class Quant(TypedDict):
    name: str
    file: str  # the first, if there are several
    size: int


class ModelInfo(TypedDict):
    header: Header  # with the tensors of all shards
    selected: Quant  # whose header that is
    quants: list[Quant]  # all that there are to choose from, the smallest first
    projector: int  # bytes


def joined(headers: list[Header]) -> Header:
    tensors = {name: size for header in headers for name, size in header["tensors"].items()}
    return {"keys": headers[0]["keys"], "tensors": tensors}


def of_files(path: str) -> ModelInfo:
    def header_of(shard: str) -> Header:
        with open(shard, "rb") as file:
            return gguf_header.parse(shard, os.path.getsize(shard), iter(lambda: file.read(MIB), b""))

    shards = gguf.shards(path)
    header = joined([header_of(shard) for shard in shards])
    name = os.path.basename(path)
    read: Quant = {"name": gguf.quant_of(name) or name, "file": path, "size": sum(map(os.path.getsize, shards))}
    return {"header": header, "selected": read, "quants": [read], "projector": 0}


def pieces(client: Client, sources: list[Source], item: Item) -> Iterator[bytes]:
    """The file from its start, by ever larger requests. One that is cut goes on from where it was."""
    retry = Retry(client, sources, f"the header of {item['path']}", hub.FIX)
    data = bytearray()
    size = item["size"] or 0

    def fetch(end: int, source: Source) -> None:
        with client.get(source, f"{len(data)}-{end - 1}") as response:
            at = locate(response, item["size"]) or 0
            for chunk in response.body if at <= len(data) else ():
                if fresh := chunk[len(data) - at :]:
                    data.extend(fresh)
                    retry.progressed()
                at += len(chunk)
                if len(data) >= end:
                    return
        raise AttemptFailed("the answer ended early")

    while (start := len(data)) < size:
        end = start + (min(LARGEST_PIECE, max(2 * MIB, 2 * start)) if start else FIRST_PIECE)
        retry.run(functools.partial(fetch, min(end, size, gguf_header.MOST_BYTES)), lambda: len(data))
        yield bytes(data[start:])


def quants_in(listing: list[Item]) -> list[Quant]:
    """A model goes by its quant if that is enough to choose it, and otherwise by its file."""
    sizes = {item["path"]: item["size"] or 0 for item in listing}
    models = gguf.models_among(sizes)

    def quant(path: str) -> Quant:
        name = gguf.quant_of(path)
        size = sum(sizes[shard] for shard in gguf.shards(path))
        is_enough = name and gguf.with_quant(models, name)[0] == path
        return {"name": name if is_enough else path, "file": path, "size": size}

    whole = (path for path in models if sizes.keys() >= set(gguf.shards(path)))
    return sorted(map(quant, whole), key=lambda each: each["size"])


def of_hub(wanted: hub.Wanted, network: NetworkOptions, proxy: str) -> ModelInfo:
    return by_client(Client(network, functools.partial(by_urllib, proxy)), wanted)


def by_client(client: Client, wanted: hub.Wanted) -> ModelInfo:
    """Only the wanted quant's header is read. Nothing waits long for it."""
    client = client._replace(network={**client.network, "patience": min(client.network["patience"], PATIENCE)})
    manifest = hub.browse(client, wanted)
    choice = wanted["gguf"]
    assert choice

    def header_of(item: Item) -> Header:
        sources = hub.sources(wanted, manifest, item["path"])
        return gguf_header.parse(item["path"], item["size"] or 0, pieces(client, sources, item))

    listing = manifest["files"]
    quants = quants_in(manifest["files"])
    if quants and not (choice["quant"] or choice["file"]):  # the usual one may be in the middle of its upload
        whole = {choice["projector"], *(shard for quant in quants for shard in gguf.shards(quant["file"]))}
        listing = [item for item in listing if item["path"] in whole]
    shards = gguf.choose(wanted["repo"], listing, choice)
    projector = (shards.pop()["size"] or 0) if choice["projector"] else 0
    with ThreadPoolExecutor(client.network["connections"]) as pool:
        header = joined(list(pool.map(header_of, shards)))
    first = shards[0]["path"]
    name = next((quant["name"] for quant in quants if quant["file"] == first), first)
    read: Quant = {"name": name, "file": first, "size": sum(shard["size"] or 0 for shard in shards)}
    return {"header": header, "selected": read, "quants": quants, "projector": projector}
