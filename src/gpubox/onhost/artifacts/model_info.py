"""What a model is made of, read from its GGUF header or its config.json alone: on a hub, or on this disk."""

from __future__ import annotations

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterator, TypedDict

from ..net import gguf, gguf_header, hub, safetensors
from ..net.gguf_header import Header
from ..net.part import Item
from ..net.transfer import MIB, start_of_range
from ..net.urllib_client import by_urllib
from ..net.web import AttemptFailed, Client, GaveUp, NetworkOptions, Retry, Source
from ..runtime import files
from . import model_config, model_traits
from .model_traits import Traits

FIRST_PIECE = MIB // 8  # enough for the header of a later shard
LARGEST_PIECE = 8 * MIB  # the first shard's header is large, since it holds the tokenizer
PATIENCE = 20


class Quant(TypedDict):
    name: str
    file: str  # the first, if there are several
    size: int


class ModelInfo(TypedDict):
    header: Header  # with the tensors of all shards. That of a safetensors model is empty
    traits: Traits
    selected: Quant  # whose header that is
    quants: list[Quant]  # all that there are to choose from, the smallest first
    projector: int  # bytes


def joined(headers: list[Header]) -> Header:
    tensors = {name: size for header in headers for name, size in header["tensors"].items()}
    return {"keys": headers[0]["keys"], "tensors": tensors}


def of_gguf(header: Header, selected: Quant, quants: list[Quant], projector: int) -> ModelInfo:
    traits = model_traits.of_header(header)
    return {"header": header, "traits": traits, "selected": selected, "quants": quants, "projector": projector}


def of_safetensors(traits: Traits, sizes: gguf.Sizes) -> ModelInfo:
    """Describe the model as its only quant, which is named for its quantisation or its data type."""
    config = traits["config"]
    quantisation = config.get("quantization_config")
    method = quantisation.get("quant_method") if isinstance(quantisation, dict) else ""
    name = str(method or config.get("dtype") or config.get("torch_dtype") or "the model")
    size = sum(size for path, size in sizes.items() if safetensors.is_weights(path))
    quant = Quant(name=name, file=name, size=size)
    return {
        "header": {"keys": {}, "tensors": {}},
        "traits": traits,
        "selected": quant,
        "quants": [quant],
        "projector": 0,
    }


def of_folder(folder: str) -> ModelInfo:
    traits = model_config.of_folder(folder)
    listing = [Item(path=name, size=files.size(Path(folder, name)), hash="") for name in os.listdir(folder)]
    read = functools.partial(model_config.read_in, folder)
    return of_safetensors(traits, gguf.sizes_in(safetensors.choose(folder, listing, {"with_code": False}, read)))


def of_files(path: str) -> ModelInfo:
    if os.path.isdir(path):
        return of_folder(path)
    shards = gguf.shards(path)
    header = joined([model_traits.read(shard, gguf_header.parse) for shard in shards])
    name = os.path.basename(path)
    selected: Quant = {"name": gguf.quant_of(name) or name, "file": path, "size": sum(map(os.path.getsize, shards))}
    return of_gguf(header, selected, [selected], 0)


def pieces(client: Client, sources: list[Source], item: Item) -> Iterator[bytes]:
    """Yield the file from its start, by ever larger requests. A request that is cut goes on from where it was."""
    retry = Retry(client, sources, f"the header of {item['path']}", hub.FIX)
    data = bytearray()
    size = item["size"] or 0

    def fetch_up_to(end: int, source: Source) -> None:
        with client.get(source, f"{len(data)}-{end - 1}") as response:
            position = start_of_range(response, item["size"]) or 0
            if position > len(data):
                raise AttemptFailed("the answer ended early")
            for chunk in response.body:
                if new_bytes := chunk[len(data) - position :]:
                    data.extend(new_bytes)
                    retry.progressed()
                position += len(chunk)
                if len(data) >= end:
                    return
        raise AttemptFailed("the answer ended early")

    while len(data) < size:
        start = len(data)
        length = min(LARGEST_PIECE, max(2 * MIB, 2 * start)) if start else FIRST_PIECE
        end = min(start + length, size, gguf_header.MOST_BYTES)
        retry.run(functools.partial(fetch_up_to, end), moved=lambda: len(data))
        yield bytes(data[start:])


def quants_in(repo: str, listing: list[Item]) -> list[Quant]:
    """List the complete models.

    Each is named by its quant if that is enough to choose it, and otherwise by its file.
    """
    sizes = gguf.sizes_in(listing)
    models = gguf.models_among(repo, sizes)

    def quant(path: str) -> Quant:
        name = gguf.quant_of(path)
        is_enough = name and gguf.with_quant(models, name)[0] == path
        return {"name": name if is_enough else path, "file": path, "size": gguf.size_of(path, sizes)}

    whole = (path for path in models if sizes.keys() >= set(gguf.shards(path)))
    return sorted(map(quant, whole), key=lambda each: each["size"])


def of_hub(wanted: hub.Wanted, network: NetworkOptions, proxy: str) -> ModelInfo:
    return read_from_hub(Client(network, functools.partial(by_urllib, proxy)), wanted)


def impatient(client: Client) -> Client:
    """Return a client that gives up soon on a bad network."""
    return client._replace(network={**client.network, "patience": min(client.network["patience"], PATIENCE)})


def paths_at_hub(wanted: hub.Wanted, network: NetworkOptions, proxy: str) -> list[str]:
    return list_paths(Client(network, functools.partial(by_urllib, proxy)), wanted)


def list_paths(client: Client, wanted: hub.Wanted) -> list[str]:
    return [item["path"] for item in hub.browse(impatient(client), wanted)["files"]]


def check_hub(wanted: hub.Wanted, network: NetworkOptions, proxy: str) -> str:
    return require_at_hub(Client(network, functools.partial(by_urllib, proxy)), wanted)


def require_at_hub(client: Client, wanted: hub.Wanted) -> str:
    """Fail if the hub lacks the model or keeps it back. Return why no hub could be asked, if none could."""
    client = impatient(client)
    try:
        hub.wanted_files(client, wanted, hub.browse(client, wanted))
    except GaveUp as failure:
        return failure.message
    return ""


def read_from_hub(client: Client, wanted: hub.Wanted) -> ModelInfo:
    client = impatient(client)
    manifest = hub.browse(client, wanted)
    if wanted["gguf"]:
        return read_gguf(client, wanted, manifest, wanted["gguf"])
    sizes = gguf.sizes_in(hub.wanted_files(client, wanted, manifest))
    read = functools.partial(hub.read_text, client, wanted, manifest)
    return of_safetensors(model_config.traits_of(wanted["repo"], list(sizes), read), sizes)


def read_gguf(client: Client, wanted: hub.Wanted, manifest: hub.Manifest, choice: gguf.Choice) -> ModelInfo:
    """Read the header of the wanted quant only."""

    def header_of(item: Item) -> Header:
        sources = hub.sources(wanted, manifest, item["path"])
        return gguf_header.parse(item["path"], item["size"] or 0, pieces(client, sources, item))

    listing = manifest["files"]
    quants = quants_in(wanted["repo"], listing)
    if quants and not (choice["quant"] or choice["file"]):  # the usual quant may be in the middle of its upload
        complete = {shard for quant in quants for shard in gguf.shards(quant["file"])}
        listing = [item for item in listing if item["path"] in complete or item["path"] == choice["projector"]]
    shards = gguf.choose(wanted["repo"], listing, choice)
    projector = [shards.pop()] if choice["projector"] else []
    with ThreadPoolExecutor(client.network["connections"]) as pool:
        header = joined(list(pool.map(header_of, shards)))
    first = shards[0]["path"]
    name = next((quant["name"] for quant in quants if quant["file"] == first), first)
    selected = Quant(name=name, file=first, size=hub.total_size(shards))
    return of_gguf(header, selected, quants, hub.total_size(projector))
