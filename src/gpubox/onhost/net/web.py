"""HTTP over a bad network: what an answer means, and which source to try next."""

from __future__ import annotations

import contextlib
import re
import socket
import subprocess
import threading
import time
from typing import Callable, ContextManager, Dict, Iterable, Iterator, NamedTuple, Sequence, TypedDict, TypeVar

from ..runtime.errors import Failure
from ..runtime.meter import Meter, meter

T = TypeVar("T")
STUCK = "; trying "  # in each note on a source that failed


class NetworkOptions(TypedDict):
    connections: int
    patience: float  # seconds without progress before giving up
    apt_mirror: str


class Response(NamedTuple):
    status: int
    headers: dict[str, str]  # names in lower case; the X- headers of earlier hops are kept
    body: Iterator[bytes]


class Source(NamedTuple):
    url: str
    token: str = ""

    @property
    def name(self) -> str:
        return self.url.split("://")[-1].split("/")[0].rpartition("@")[2] or self.url


class AttemptFailed(Exception):
    """One attempt failed. `final` means that asking this source again is pointless."""

    def __init__(self, text: str, final: bool = False, wait: float = 0, answered: bool = False) -> None:
        super().__init__(text)
        self.final = final
        self.wait = wait
        self.answered = answered


Opener = Callable[[str, str, Dict[str, str], float], ContextManager[Response]]


def headers_after_hop(earlier: dict[str, str], headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return a response's headers, in lower case, with the X- headers of the redirects before it."""
    kept = {name: value for name, value in earlier.items() if name.startswith("x-")}
    return {**kept, **{name.lower(): value.strip() for name, value in headers}}


def stall_seconds(network: NetworkOptions) -> float:
    """Return how long a connection may be silent before it is given up."""
    return max(2.0, min(20.0, network["patience"] / 4))


def config_line(option: str, value: str) -> str:
    return f'{option} = "' + re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", r"\n") + '"\n'


@contextlib.contextmanager
def curl(method: str, url: str, headers: dict[str, str], stall: float) -> Iterator[Response]:
    """One request. The URL and the headers go in on stdin, out of the process list.

    curl drops a token when the host changes.
    """
    ours, theirs = socket.socketpair()  # unlike a pipe, it can time out
    ours.settimeout(stall)
    theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 22)
    argv = "curl -q -sS -L -N --globoff --suppress-connect-headers --proto =http,https -K -".split()
    argv += ["--head" if method == "HEAD" else "--include"]
    options = [("url", url), *(("header", f"{name}: {value}") for name, value in headers.items())]
    with theirs:
        process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=theirs.fileno(), stderr=subprocess.PIPE)
    assert process.stdin and process.stderr
    complaints = process.stderr

    def ended() -> None:
        if process.wait():
            raise AttemptFailed(complaints.read().decode(errors="replace").strip().partition("\n")[0])

    def body() -> Iterator[bytes]:
        yield from iter(lambda: output.read1(1 << 20), b"")
        ended()

    with process, ours, ours.makefile("rb") as output:
        try:
            with process.stdin as stdin:
                stdin.write("".join(config_line(*pair) for pair in options).encode())
            status = 100
            seen: dict[str, str] = {}
            while status < 200 or (300 <= status < 400 and "location" in seen):
                lines = list(iter(lambda: output.readline().decode("latin-1").strip(), ""))
                if not lines:
                    ended()
                    raise AttemptFailed("an empty answer")
                status = int(lines[0].split()[1])
                seen = {name: value for name, value in seen.items() if name.startswith("x-")}
                seen.update((name.lower(), value.strip()) for name, _, value in (x.partition(":") for x in lines[1:]))
            yield Response(status, seen, body())
        except socket.timeout:
            raise AttemptFailed(f"nothing arrived for {stall:g} s") from None
        finally:
            process.kill()


def objection(response: Response) -> AttemptFailed:
    """What an error status means. A bare 403 is an expired signed URL or a rate limit, and passes."""
    reason = response.headers.get("x-error-code", "")
    final = response.status in (400, 401, 404, 410, 416) or (response.status == 403 and bool(reason))
    told = re.search(r"\bt=(\d+)", response.headers.get("ratelimit", "")) if response.status == 429 else None
    wait = told[1] if told else response.headers.get("retry-after", "")
    return AttemptFailed(
        f"HTTP {response.status} {reason}".strip(), final, min(3600, int(wait)) if wait.isdigit() else 0, True
    )


class Client(NamedTuple):
    """How to reach the web from here: by curl on a host, by requests on the controller."""

    network: NetworkOptions
    opener: Opener = curl
    meter: Meter = meter

    @contextlib.contextmanager
    def get(self, source: Source, span: str = "", method: str = "GET") -> Iterator[Response]:
        headers = {"Accept-Encoding": "identity"}
        if source.token:
            headers["Authorization"] = f"Bearer {source.token}"
        if span:
            headers["Range"] = f"bytes={span}"
        with self.opener(method, source.url, headers, stall_seconds(self.network)) as response:
            if response.status not in (200, 206):
                raise objection(response)
            yield response


class Retry:
    """Tries sources in order and stays with one that works, until `patience` passes with no progress.

    Threads may share one. `fix` says what would cure a failure.
    """

    def __init__(self, client: Client, sources: Sequence[Source], what: str, fix: str) -> None:
        self.client = client
        self.sources = list(sources)
        self.what = what
        self.fix = fix
        self.setbacks: dict[Source, AttemptFailed] = {}
        self.reached: set[Source] = set()
        self.ready = dict.fromkeys(sources, 0.0)
        self.current = self.sources[0]
        self.pause = 0.25
        self.progressed_at = time.monotonic()
        self.lock = threading.Lock()

    def progressed(self) -> None:
        self.progressed_at = time.monotonic()
        self.pause = 0.25
        self.reached.add(self.current)

    def run(self, attempt: Callable[[Source], T], moved: Callable[[], object] = lambda: None) -> T:
        """Repeat the attempt until it returns. `moved` changes when an attempt got somewhere before it failed."""
        while True:
            source = self.current
            before = moved()
            if (wait := self.ready[source] - time.monotonic()) > 0:
                time.sleep(min(wait, 0.5))
                continue
            try:
                return attempt(source)
            except AttemptFailed as setback:
                if moved() == before or setback.final:
                    with self.lock:
                        self.reconsider(source, setback)

    def reconsider(self, source: Source, setback: AttemptFailed) -> None:
        now = time.monotonic()
        patience = self.client.network["patience"]
        self.setbacks[source] = setback
        if setback.answered:
            self.reached.add(source)
        self.ready[source] = max(self.ready[source], now + (setback.wait or self.pause))
        self.pause = min(self.pause * 1.5, 10, patience / 4)
        left = [s for s in self.sources if not (s in self.setbacks and self.setbacks[s].final)]
        if len(self.setbacks) == len(self.ready):
            answers = [f"{s.name}: {self.setbacks[s]}" for s in self.sources]
            # Once one source has refused, another that has never been reached is no reason to wait.
            if len(left) < len(self.sources) and not self.reached.intersection(left):
                raise Failure(f"cannot get {self.what}: {'; '.join(answers)}", self.fix, answers)
            if now - self.progressed_at > patience:
                message = f"no progress on {self.what} for {patience:g} s (network.patience): {'; '.join(answers)}"
                raise Failure(message, self.fix, answers)
        self.current = min(left, key=self.ready.__getitem__)
        if self.current != source:
            self.client.meter.note(f"{source.name}: {setback}{STUCK}{self.current.name}")
        elif setback.wait:
            self.client.meter.note(f"{source.name}: {setback}; waiting {setback.wait:g} s, as told")
        elif now - self.progressed_at > 5:
            self.client.meter.note(f"{source.name}: {setback}{STUCK}again for up to {patience:g} s")
