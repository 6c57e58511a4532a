"""Running apt through the relay.

It gets lists and settings of its own for that, and checks every signature as usual.
"""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import Sequence, TypedDict

from ..net import relay
from ..net.part import Item
from ..runtime import commands, files, redaction
from . import apt_components, apt_sources, distributions

FOLDER = "/var/cache/gpubox-apt"
CONFIG = """\
#clear Acquire::http::Proxy;
#clear Acquire::http::Proxy-Auto-Detect;
#clear Acquire::http::ProxyAutoDetect;
#clear APT::Update;
Acquire::http {{ Proxy "{proxy}"; Timeout "{timeout}"; Pipeline-Depth "0"; }};
Acquire::Languages "none";
Acquire::PDiffs "false";
Dir::Etc {{ SourceList "/dev/null"; SourceParts "{private}"; Netrc "{private}/auth.conf"; NetrcParts "/dev/null"; }};
Dir::State::Lists "{folder}/lists";
Dir::Cache {{ pkgcache ""; srcpkgcache ""; }};
"""


class Needed(TypedDict):
    debs: dict[str, Item]  # by URL
    unlisted: list[str]  # packages that apt cannot resolve


def options(folder: str, proxy: str, mirror: str, repository: str = "", components: Sequence[str] = ()) -> list[str]:
    """Copy the host's sources into the folder, changed for the relay. Return the options that make apt use them."""
    private = Path(folder, "private")
    files.remove(private)
    Path(folder, "lists/partial").mkdir(parents=True, exist_ok=True)
    private.mkdir(mode=0o700)
    texts = {f"{number}{path.suffix}": files.read(path) for number, path in enumerate(apt_sources.lists())}
    if repository and not apt_sources.lists_naming(re.escape(redaction.public_url(repository))):
        texts["later.list"] = f"deb [trusted=yes] {repository}/ /\n"  # only for `needed`, which installs nothing
    lacking = apt_components.lacking(components)
    for name, text in texts.items():
        text = apt_components.added_to(text, lacking, distributions.current())
        if mirror:
            text = apt_sources.mirrored(text, apt_sources.for_this_system(mirror))
        (private / name).write_text(relay.relayed(apt_sources.with_plain_urls(text)))
    logins = "\n".join(map(files.read, [Path("/etc/apt/auth.conf"), *Path("/etc/apt/auth.conf.d").glob("*.conf")]))
    (private / "auth.conf").write_text(relay.relayed(re.sub(r"\bmachine\s+(?!\S*://)", "machine https://", logins)))
    config = CONFIG.format(proxy=proxy, timeout=relay.RESPONSE_TIMEOUT_SECONDS, private=private, folder=folder)
    (private / "apt.conf").write_text(config)
    return ["-c", str(private / "apt.conf")]


def needed(packages: list[str], repository: str, components: list[str], proxy: str, mirror: str) -> Needed:
    """Return what apt would download for these packages, once this repository and these components are added.

    Nothing is left on the host.
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # apt downloads as a user of its own
        apt = ["apt-get", "-qq", *options(folder, proxy, mirror, repository, components), f"-oDir::Cache={folder}"]
        apt += ["-oDebug::NoLocking=1", "-oAcquire::Retries=0", "-oAcquire::ForceHash=SHA256"]
        commands.stream([*apt, "update"])
        result = commands.stream([*apt, "install", "--print-uris", "--no-install-recommends", *packages])
    rows = re.findall(r"(?m)^'(http\S+)' (\S+) (\d+) SHA256:(\w{64})$", result.text)
    return {
        "debs": {url: {"path": name, "size": int(size), "hash": sha256} for url, name, size, sha256 in rows},
        "unlisted": packages if result.code else [],
    }
