"""Which files of a repository make one GGUF model, going by their names and sizes."""

from __future__ import annotations

import re
from typing import Mapping, TypedDict

from ..runtime.errors import Failure
from ..runtime.files import size_text
from .part import Item

SHARD = r"-(\d{5})-of-(\d{5})(?=\.gguf$)"
QUANT_TYPE = r"[IT]?Q\d[A-Z\d]*|B?FP?16|FP?32|(?:MX|NV)FP4(?:_MOE)?"
QUANT_SUFFIX = r"_(?:\d+|K[A-Z]{0,2}|X{1,2}[SML]|NL|[A-Z]\d*)(?=[-./_ ])"
QUANT = rf"(?i)(?:^|[-./_ ])((?:UD-)?(?:{QUANT_TYPE})(?:{QUANT_SUFFIX})*)(?=[-./_ ])"
NO_MODEL = r"(?i)mmproj|(^|/)(imatrix|mtp|dflash|eagle3|dspark)[-_.][^/]*$"
# A file with one of these words is most often a small helper, but may be a whole model that includes the helper.
HELPER_WORD = r"(?i)(^|[-./_])(mtp|nextn|draft|drafter|dflash|eagle3?|dspark|assistant|projector|vocoder|lora)[-./_]"
CUT_FILE = r"(?i)\.gguf[.-](part\d+of\d+|part-?[a-z\d]+|split-[a-z]+)$"
NO_GGUF_FIX = "give --model a repository of GGUF files, as those that end in -GGUF; for safetensors, use --recipe vllm"
USUAL = ("Q4_K_M", "Q8_0")

Sizes = Mapping[str, int]  # of a repository's files, by path


class Choice(TypedDict):
    quant: str | None
    file: str | None
    projector: str | None


def shards(path: str) -> list[str]:
    """Return every file of the model that this one is part of, in order."""
    if not (found := re.search(SHARD, path)):
        return [path]
    return [re.sub(SHARD, f"-{n:05}-of-{found[2]}", path) for n in range(1, max(1, int(found[2])) + 1)]


def quant_of(path: str) -> str:
    quants: list[str] = re.findall(QUANT, path)
    return quants[-1].upper() if quants else ""


def stem_of(path: str) -> str:
    """Return what the names of one model's quants have in common."""
    name = re.sub(QUANT, "", re.sub(SHARD, "", path.rpartition("/")[2]))
    return re.sub(r"[\W_]", "", name).lower()


def sizes_in(listing: list[Item]) -> Sizes:
    return {item["path"]: item["size"] or 0 for item in listing}


def size_of(path: str, sizes: Sizes) -> int:
    """Return the size of the model with all its shards."""
    return sum(sizes.get(shard, 0) for shard in shards(path))


def bits_of(path: str) -> int:
    """Return the bits for each weight that the file's name shows, or else 16."""
    bits = re.search(r"\d+", quant_of(path))
    return int(bits[0]) if bits else 16


def weight_count(path: str, sizes: Sizes) -> float:
    """Estimate how many weights the model has, so that files of different quants can be compared."""
    return 8 * size_of(path, sizes) / (bits_of(path) + 1)


def is_model(path: str) -> bool:
    is_importance_matrix = "imatrix" in path.lower().rpartition("/")[2] and not quant_of(path)
    return path.lower().endswith(".gguf") and not re.search(NO_MODEL, path) and not is_importance_matrix


def models_among(repo: str, sizes: Sizes) -> list[str]:
    """Return the first file of each model. Those that are most like what the repository is named for come first."""
    paths = list(dict.fromkeys(shards(path)[0] for path in sizes if is_model(path)))
    most_weights = max((weight_count(path, sizes) for path in paths), default=0)
    marked = [path for path in paths if re.search(HELPER_WORD, path)]
    helpers = [path for path in marked if weight_count(path, sizes) < most_weights / 4]
    title = stem_of(re.sub(r"(?i)[-_.]gguf$", "", repo) + ".gguf")
    models = [path for path in paths if path not in helpers]
    return sorted(models, key=lambda path: (stem_of(path) != title, path in marked))


def with_quant(models: list[str], quant: str) -> list[str]:
    """Return the models of exactly this quant, or else those that have it as a word of their path."""
    exact = [path for path in models if usual_spelling(quant_of(path)) == usual_spelling(quant)]
    return exact or [path for path in models if re.search(rf"(?i)(^|[-./_]){re.escape(quant)}[-./]", path)]


def usual_spelling(quant: str) -> str:
    return re.sub(r"^FP(?=16|32)", "F", quant.upper())


def choose(repo: str, listing: list[Item], choice: Choice) -> list[Item]:
    """Return the model's files in order, and then its projector."""
    sizes = sizes_in(listing)
    items = {item["path"]: item for item in listing if item["path"].lower().endswith(".gguf")}
    wanted = shards(choice["file"] or first_file_of_quant(repo, sizes, choice["quant"]))
    if choice["projector"]:
        wanted.append(choice["projector"])
    absent = [path for path in wanted if path not in items]
    if absent:
        require_model(repo, sizes)
        first_files = dict.fromkeys(shards(path)[0] for path in items)
        table = "".join(table_row(path, path, sizes) for path in first_files)
        raise Failure(f"{repo} has no file {absent[0]}; it has:{table}", "correct model.file or model.mmproj")
    return [items[path] for path in wanted]


def default_among(models: list[str]) -> str:
    """Return a usual quant, or else the one nearest to four bits. One with fewer is the last resort."""
    for name in USUAL:
        if matching := with_quant(models, name):
            return matching[0]
    of_first_model = [path for path in models if stem_of(path) == stem_of(models[0])]
    return min(of_first_model, key=lambda path: (bits_of(path) < 4, abs(bits_of(path) - 4)))


def first_file_of_quant(repo: str, sizes: Sizes, quant: str | None) -> str:
    models = models_among(repo, sizes)
    if quant and not with_quant(models, quant):
        refuse_cut_files(repo, with_quant([path for path in sizes if re.search(CUT_FILE, path)], quant))
    require_model(repo, sizes)
    if not quant:
        return default_among([path for path in models if not re.search(HELPER_WORD, path)] or models)
    if matching := with_quant(models, quant):
        return matching[0]
    table = "".join(table_row(quant_of(path) or path, path, sizes) for path in models)
    raise Failure(f"{repo} has no quant {quant}; it has:{table}", f"choose one: --model {repo}:QUANT")


def require_model(repo: str, sizes: Sizes) -> None:
    if not models_among(repo, sizes):
        refuse_cut_files(repo, [path for path in sizes if re.search(CUT_FILE, path)])
        raise Failure(f"{repo} has no GGUF model", NO_GGUF_FIX)


def refuse_cut_files(repo: str, parts: list[str]) -> None:
    if parts:
        message = f"{repo} has that model only as a file cut into parts, such as {parts[0]}, which no engine can load"
        fix = "give --model another quant or repository; or join the parts on the host with cat, and set model.path"
        raise Failure(message, fix)


def table_row(label: str, path: str, sizes: Sizes) -> str:
    return f"\n  {label:12} {size_text(size_of(path, sizes)):>9}"
