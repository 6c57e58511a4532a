"""The settings that every recipe has."""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field

from gpubox.onhost.net.hub import MIRROR


def text(pattern: str, description: str) -> Meta:
    """Return a constraint on a text setting. The description is for the error message."""
    return Meta(pattern=f"^(?:{pattern})$", description=description)


Port = Annotated[int, Meta(ge=1, le=65535)]
Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Seconds = Annotated[float, Meta(gt=0, le=7 * 86400)]
Sha256 = Annotated[str, text(r"[0-9a-f]{64}", "a SHA-256: 64 hex digits in lower case")]
Url = Annotated[str, text(r"https?://[^\s/]+(/\S*)?", "a URL that starts with http:// or https://")]
RemotePath = Annotated[str, text(r"(~|~?/.*[^\s\\])", "a path on the host that starts with / or ~/")]
FileName = Annotated[str, text(r"(?!\.\.?(/|$))[^/\\]+(/(?!\.\.?(/|$))[^/\\]+)*", "a relative path without ..")]
Word = Annotated[str, text(r"[^\s-]\S*", "one word that does not start with -")]
Package = Annotated[str, text(r"[a-z0-9][a-z0-9+.-]*[a-z0-9]|g\+\+", "a Debian package name")]
Variable = Annotated[str, text(r"[A-Za-z_][A-Za-z0-9_]*", "a name of letters, digits and _")]
Address = Annotated[str, text(r"[\w.:%][\w.:%-]*", "an address or a host name")]
INSTANCE = r"[a-z][a-z0-9-]{0,63}(?<!-watch)"
Instance = Annotated[str, text(INSTANCE, "up to 64 of a-z, 0-9 and -, from a letter on, and not ending in -watch")]
PERSON = r"[a-z0-9][a-z0-9._@-]{0,79}", "a name of up to 80 of a-z, 0-9 and ._@-, from a letter or a digit on"
Person = Annotated[str, text(*PERSON)]
LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
BoxName = Annotated[
    str, text(rf"{LABEL}(?:\.{LABEL})*|[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*", "host names in ASCII, or addresses")
]
TLS = "auto, none, or {certificate: PATH, key: PATH}"


class Invalid(Exception):
    """A setting, by its dotted key, and what is wrong with it."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(f"{key}: {reason}")
        self.key = key
        self.reason = reason


class Section(Struct, frozen=True):
    # For a key that a later layer sets, the keys of this section that are then dropped from earlier layers.
    displaces: ClassVar[Mapping[str, Sequence[str]]] = {}
    # Like `displaces`, but the keys are dropped only if the later layer changes a value that an earlier one set.
    outdates: ClassVar[Mapping[str, Sequence[str]]] = {}


class Ssh(Section, frozen=True):
    address: Address = "none"
    user: Word | None = None
    port: Port | None = None
    identity_file: str | None = None
    known_hosts: str | None = None
    config_file: str | None = None
    reconnect: Seconds = 600
    client: Literal["auto", "fabric", "openssh"] = "auto"


class Network(Section, frozen=True):
    connections: Annotated[int, Meta(ge=1, le=16)] = 4
    patience: Seconds = 600
    apt_mirror: Url | None = None
    pip_mirror: Url | None = None
    github_proxy: Url | None = None
    proxy: Url | None = None
    peer_port: Annotated[int, Meta(ge=1024, le=65535)] | None = None

    def routes(self, url: str) -> list[str]:
        """Return the ways to a URL, best first."""
        if self.github_proxy and url.startswith("https://github.com/"):
            return [f"{self.github_proxy.rstrip('/')}/{url}", url]
        return [url]


class Model(Section, frozen=True):
    repo: Annotated[str, text(r"\w[\w.-]*/\w[\w.-]*", "OWNER/NAME")] | None = None
    revision: Word | None = None
    file: FileName | None = None
    size: Annotated[int, Meta(ge=1)] | None = None
    sha256: Sha256 | None = None
    dir: RemotePath = "~/models"
    endpoints: Annotated[list[Url], Meta(min_length=1)] | None = None
    token_endpoint: Url = "https://huggingface.co"

    publishers: ClassVar[Sequence[str]] = ["https://huggingface.co"]  # the hubs to which the model's author uploads

    @property
    def is_pinned(self) -> bool:
        """Whether the settings give the hash of every file."""
        return bool(self.file and self.sha256)

    @property
    def hubs(self) -> list[str]:
        """The hubs to download from.

        A mirror could alter a file and its hash together, so it gets only pinned files.
        """
        if self.endpoints:
            return self.endpoints
        return [MIRROR, *self.publishers] if self.is_pinned else list(self.publishers)


class Serve(Section, frozen=True):
    host: Address = "0.0.0.0"
    port: Port = 8080
    extra_args: list[str] = field(default_factory=list)
    environment: dict[Variable, str] = field(default_factory=dict)
    auth: Literal["auto", "key", "none"] = "auto"
    network: Literal["private", "host"] = "private"
    log: RemotePath = "~/serve.log"
    start_timeout: Seconds = 600
    keep_releases: Annotated[int, Meta(ge=1, le=100)] = 3

    @property
    def is_local(self) -> bool:
        return is_loopback(self.host)


class Limits(Section, frozen=True):
    concurrent: Count | None = None
    per_minute: Count | None = None
    people: dict[Person, dict[Literal["concurrent", "per_minute"], Count]] = field(default_factory=dict)


class GatewaySettings(Section, frozen=True):
    port: Port | Annotated[str, text("none", "a port's number, or none")] | None = None
    tls: Annotated[str, text("auto|none", TLS)] | dict[str, RemotePath] = "auto"
    names: Annotated[list[BoxName], Meta(max_length=50)] = field(default_factory=list)
    drain: Annotated[float, Meta(ge=0, le=3000)] = 300
    keys: dict[Person, Sha256] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    pool: Annotated[str, text(r"[a-z][a-z0-9-]{0,63}", "a name of up to 64 of a-z, 0-9 and -, or none")] | None = None
    address: Address | None = None
    peer_address: Address | None = None
    peer_port: Port = 7443

    def __post_init__(self) -> None:
        if isinstance(self.tls, dict) and self.tls.keys() != {"certificate", "key"}:
            raise Invalid("gateway.tls", f"expected {TLS}")
        for name in self.names:
            if re.fullmatch(r"[\d.]+|.*:.*", name) and not is_address(name):
                raise Invalid("gateway.names", f"{name} is not an address; give it with no port")
        if self.address and not (is_address(self.address) and ":" not in self.address):
            raise Invalid("gateway.address", f"{self.address} is not an IPv4 address; give it with no port")
        if self.peer_address and not is_address(self.peer_address):
            raise Invalid("gateway.peer_address", f"{self.peer_address} is not an address; give it with no port")
        if self.pool_name and self.port == self.peer_port:
            raise Invalid("gateway.peer_port", "it must differ from gateway.port")

    @property
    def pool_name(self) -> str:
        """The pool that the box is to be in, or ""."""
        return "" if self.pool in (None, "none") else str(self.pool)


class Alerts(Section, frozen=True):
    command: Annotated[str, Meta(min_length=1, max_length=10000)] | None = None


class Settings(Section, frozen=True):
    inherits: ClassVar[Sequence[str]] = ()  # keys that it takes even from settings written for another recipe

    recipe: str = ""
    instance: Instance | None = None
    ssh: Ssh = Ssh()
    network: Network = Network()
    gateway: GatewaySettings = field(default_factory=GatewaySettings)
    alerts: Alerts = Alerts()

    @property
    def instance_name(self) -> str:
        """The name of the unit and of the state folder on the host."""
        return self.instance or self.recipe


def is_address(name: str) -> bool:
    try:
        return bool(ipaddress.ip_address(name))
    except ValueError:
        return False


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback if is_address(host) else host == "localhost"


def split_destination(destination: str) -> dict[str, Any]:
    """Turn [user@]address[:port] into ssh settings. An IPv6 address with a port stands in brackets."""
    user, _, address = destination.rpartition("@")
    port = None
    if found := re.fullmatch(r"\[(.+)\](?::(\d+))?", address) or re.fullmatch(r"([^:]+):(\d+)", address):
        address, port = found.groups()
    settings: dict[str, Any] = {"address": address}
    if user:
        settings["user"] = user
    if port:
        settings["port"] = int(port)
    return settings
