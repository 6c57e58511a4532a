"""--model: from whatever names a model, as people type or paste it, to settings."""

import re
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from gpubox.onhost.net import gguf, hub
from gpubox.settings.document import usage_error

HUGGING_FACE = ("huggingface.co", "www.huggingface.co", "hf.co")
NAME = r"\w[\w.-]*"
LOCATION = (
    rf"(?P<repo>{NAME}/{NAME})(@(?P<pinned>[^/:]+))?"
    r"(/(tree|blob|resolve|raw|file/view)/(?P<revision>refs/pr/\d+|[^/]+))?"
    rf"(/(?P<path>[^:]*))?(:(?P<tag>{NAME}))?"
)
PAGES = ("files", "summary")  # of a repository on ModelScope
FORMS = "OWNER/NAME, OWNER/NAME:QUANT, OWNER/NAME/FILE.gguf or a link to a hub"


def parse_model(written: str) -> dict[str, Any]:
    """Return the layer of settings that --model means."""
    text = written.strip()
    if text.startswith(("/", "~/")):
        return {"model": {"path": text}}
    if re.match(r"(https?://)?(\w+\.)?ollama\.(com|ai)/", text) or re.fullmatch(rf"{NAME}(:{NAME})?(?<!\.gguf)", text):
        reason = f"{written!r} is not OWNER/NAME. Ollama's library is no hub: name the model's GGUF repository"
        raise usage_error("--model", reason)
    endpoint, location = split_link(text)
    found = re.fullmatch(LOCATION, location)
    if not found:
        raise usage_error("--model", f"{written!r} is not {FORMS}. A file on the host is model.path, from / or ~/ on")
    model: dict[str, Any] = {"repo": found["repo"]}
    if endpoint:
        model["endpoints"] = [endpoint]
    revision = found["revision"] or found["pinned"]
    if revision == "master" and hub.is_modelscope(endpoint):
        revision = "main"  # which gpubox translates for each hub
    if revision:
        model["revision"] = revision
    path = (found["path"] or "").strip("/")
    return {"model": model | choice_of(path, found["tag"] or "")}


def split_link(text: str) -> tuple[str, str]:
    """Return the hub's address, or "" for Hugging Face, and what follows it, from the repository on."""
    if text.startswith("hf://"):
        return "", re.sub(r"^hf://(models/(?=[^/]+/[^/]))?", "", text)
    if not re.match(r"https?://|[\w.-]+\.(co|com|cn|ai)/[^/]+/[^/]", text):
        return "", text
    try:
        link = urlsplit(text if "://" in text else f"https://{text}")
    except ValueError as error:
        raise usage_error("--model", f"{text!r} is not a link: {error}") from None
    endpoint = "" if link.netloc in HUGGING_FACE else f"{link.scheme}://{link.netloc}"
    location = unquote(link.path).strip("/")
    if hub.is_modelscope(endpoint):
        location = location.removeprefix("models/")
    shown_files = parse_qs(link.query).get("show_file_info", [])
    return endpoint, "/".join([location, *shown_files[:1]])


def choice_of(path: str, tag: str) -> dict[str, str]:
    """Return the file or the quant that a path in the repository, or a tag after its name, chooses."""
    for name in (tag, path):
        if ".gguf" in name.lower():
            return {"file": name}
    if tag not in ("", "latest"):
        return {"quant": gguf.quant_of(f"{tag}.gguf") or tag}  # Ollama's tags have the quant at their end
    if re.search(r"\.[a-z]+$", path):
        raise usage_error("--model", f"{path} is not a GGUF file")
    folder = path.rpartition("/")[2]
    return {"quant": folder} if folder and path not in PAGES else {}
