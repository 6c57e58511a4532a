"""Which files of a repository make one GGUF model, going by their names."""

from __future__ import annotations

import re
from typing import Iterable, TypedDict

from ..runtime.errors import Failure
from ..runtime.files import size_text
from .part import Item

SHARD = r"-(\d{5})-of-(\d{5})(?=\.gguf$)"
QUANT = r"(?i)(?:^|[-./])((?:UD-)?(?:[IT]?Q\d\w*|B?FP?16|FP?32|(?:MX|NV)FP4\w*))(?=[-./])"
HELPERS = r"(?i)mmproj|imatrix|(^|/)(mtp|dflash|eagle3|dspark)-"  # GGUF files that are no model to serve
USUAL = ("Q4_K_M", "Q8_0")


class Choice(TypedDict):
    quant: str | None
    file: str | None
    projector: str | None


def shards(path: str) -> list[str]:
    """Every file of the model that this one is part of, the first first."""
    if not (found := re.search(SHARD, path)):
        return [path]
    return [re.sub(SHARD, f"-{n:05}-of-{found[2]}", path) for n in range(1, max(1, int(found[2])) + 1)]


def quant_of(path: str) -> str:
    return str(["", *re.findall(QUANT, path)][-1]).upper()


def stem_of(path: str) -> str:
    """What the quants of one model have in common."""
    name = re.sub(QUANT, "", re.sub(SHARD, "", path.rpartition("/")[2]))
    return re.sub(r"[\W_]", "", name).lower()


def with_quant(models: list[str], quant: str) -> list[str]:
    """The models of exactly this quant, or else those that have it as a word of their path."""
    exact = [path for path in models if quant_of(path) == quant.upper()]
    return exact or [path for path in models if re.search(rf"(?i)(^|[-./]){re.escape(quant)}[-./]", path)]


def models_among(paths: Iterable[str]) -> list[str]:
    """The first file of each model."""
    weights = (path for path in paths if path.lower().endswith(".gguf") and not re.search(HELPERS, path))
    return list(dict.fromkeys(shards(path)[0] for path in weights))


def choose(repo: str, listing: list[Item], choice: Choice) -> list[Item]:
    """The model's files in order, and then its projector."""
    items = {item["path"]: item for item in listing if item["path"].lower().endswith(".gguf")}
    models = models_among(items)
    if not (models or choice["file"] in items):
        raise Failure(f"{repo} has no GGUF model", "name a repository of GGUF files; theirs often end in -GGUF")

    def offer(path: str, label: str) -> str:
        return f"\n  {label:12} {size_text(sum(items[each]['size'] or 0 for each in shards(path) if each in items)):>9}"

    if choice["file"]:
        first = choice["file"]
    elif not choice["quant"]:
        first = [*(path for quant in USUAL for path in with_quant(models, quant)), *models][0]
    elif matching := with_quant(models, choice["quant"]):
        first = matching[0]
    else:
        offers = "".join(offer(path, quant_of(path) or path) for path in models)
        raise Failure(f"{repo} has no quant {choice['quant']}; it has:{offers}", f"choose one: --model {repo}:QUANT")
    wanted = [*shards(first), *filter(None, [choice["projector"]])]
    if absent := [path for path in wanted if path not in items]:
        offers = "".join(offer(path, path) for path in dict.fromkeys(shards(path)[0] for path in items))
        raise Failure(f"{repo} has no file {absent[0]}; it has:{offers}", "correct model.file or model.mmproj")
    return [items[path] for path in wanted]
