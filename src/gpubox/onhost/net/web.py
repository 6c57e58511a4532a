"""Downloading over a bad network: a request by curl, what its answer means, and which source to try next."""

from __future__ import annotations

import contextlib
import re
import socket
import subprocess
import threading
import time
from typing import IO, Callable, ContextManager, Dict, Iterable, Iterator, NamedTuple, Sequence, TypedDict, TypeVar

from ..runtime.errors import Failure
from ..runtime.meter import Meter, meter

T = TypeVar("T")
RETRY_NOTE_MARKER = "; trying "  # the controller looks for this in a job's notes, to spot a failing download
GATED = "the repository seems to be gated, so it needs a token and an accepted licence"
GATED_FIX = (
    "accept the licence on the model's page, and set HF_TOKEN to a token of that account. "
    "Only the token's own hub is sent it, which is huggingface.co by default"
)
USUAL_STALL_SECONDS = 20.0
CURL = "curl -q -sS -L -N --globoff --suppress-connect-headers --proto =http,https -K -".split()


class NetworkOptions(TypedDict):
    connections: int
    patience: float  # seconds without progress before giving up
    apt_mirror: str


class Response(NamedTuple):
    status: int
    headers: dict[str, str]  # names in lower case; the X- headers of earlier hops are kept
    body: Iterator[bytes]
    was_redirected: bool


class Source(NamedTuple):
    url: str
    token: str = ""
    is_hub: bool = False
    waited: float = 0  # the seconds with no progress before this attempt, which `Retry` fills in

    @property
    def name(self) -> str:
        return self.url.split("://")[-1].split("/")[0].rpartition("@")[2] or self.url


class AttemptFailed(Exception):
    """One attempt failed.

    `final` means that asking this source again is pointless. `wait` is the seconds that it asked for. `answered` means
    that it was reached.
    """

    def __init__(self, text: str, final: bool = False, wait: float = 0, answered: bool = False) -> None:
        super().__init__(text)
        self.final = final
        self.wait = wait
        self.answered = answered


class Gated(AttemptFailed):
    """A hub keeps a repository's files from this user. That is final, unless some of the file has already come."""


class GaveUp(Failure):
    """No source could be reached, or none went on sending. Another run may fare better."""


Opener = Callable[[str, str, Dict[str, str], float], ContextManager[Response]]


def headers_after_hop(earlier: dict[str, str], headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return a response's headers, in lower case, with the X- headers of the redirects before it."""
    kept = {name: value for name, value in earlier.items() if name.startswith("x-")}
    return {**kept, **{name.lower(): value.strip() for name, value in headers}}


def stall_seconds(network: NetworkOptions, waited: float) -> float:
    """Return how long a connection may be silent before it is given up.

    That grows while nothing arrives. Otherwise a slow server, or a busy host, would be cut off at every attempt.
    """
    wanted = max(USUAL_STALL_SECONDS, waited)
    return max(2.0, min(wanted, network["patience"] / 4))


def config_line(option: str, value: str) -> str:
    return f'{option} = "' + re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", r"\n") + '"\n'


@contextlib.contextmanager
def curl(method: str, url: str, headers: dict[str, str], stall: float) -> Iterator[Response]:
    """Make one request. curl follows redirects, and drops the token when the host changes."""
    ours, theirs = socket.socketpair()  # unlike a pipe, it can time out
    ours.settimeout(stall)
    theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 22)
    argv = [*CURL, "--head" if method == "HEAD" else "--include"]
    with theirs:
        process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=theirs.fileno(), stderr=subprocess.PIPE)
    assert process.stdin

    def body() -> Iterator[bytes]:
        while chunk := output.read1(1 << 20):
            yield chunk
        require_success(process)

    with process, ours, ours.makefile("rb") as output:
        try:
            with process.stdin as config:  # so the URL and the headers stay out of the process list
                config.write(config_line("url", url).encode())
                for name, value in headers.items():
                    config.write(config_line("header", f"{name}: {value}").encode())
            yield read_response(process, output, body())
        except socket.timeout:
            raise AttemptFailed(f"nothing arrived for {stall:.0f} s") from None
        finally:
            process.kill()


def read_response(process: subprocess.Popen[bytes], output: IO[bytes], body: Iterator[bytes]) -> Response:
    """Read past any redirects, up to the final response's body."""
    headers: dict[str, str] = {}
    was_redirected = False
    while True:
        lines = list(iter(lambda: output.readline().decode("latin-1").strip(), ""))
        if not lines:
            require_success(process)
            raise AttemptFailed("an empty answer")
        status = int(lines[0].split()[1])
        fields = (line.partition(":") for line in lines[1:])
        headers = headers_after_hop(headers, ((name, value) for name, _, value in fields))
        is_redirect = 300 <= status < 400 and "location" in headers
        if status >= 200 and not is_redirect:
            return Response(status, headers, body, was_redirected)
        was_redirected = was_redirected or is_redirect


def require_success(process: subprocess.Popen[bytes]) -> None:
    assert process.stderr
    if process.wait():
        first_line = process.stderr.read().decode(errors="replace").strip().partition("\n")[0]
        raise AttemptFailed(first_line)


def error_of(source: Source, response: Response) -> AttemptFailed:
    """Return what an error status means. Most bare 403s are an expired signed URL or a rate limit, and not final."""
    reason = response.headers.get("x-error-code", "")
    final = response.status in (400, 401, 404, 410, 416) or (response.status == 403 and bool(reason))
    wait = response.headers.get("retry-after", "")
    if response.status == 429 and (reset := re.search(r"\bt=(\d+)", response.headers.get("ratelimit", ""))):
        wait = reset[1]
    seconds = min(3600, int(wait)) if wait.isdigit() else 0
    is_forbidden_by_hub = response.status == 403 and source.is_hub and not (response.was_redirected or seconds)
    kind = Gated if reason == "GatedRepo" or is_forbidden_by_hub else AttemptFailed
    return kind(f"HTTP {response.status} {reason}".strip(), final, seconds, answered=True)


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
        with self.opener(method, source.url, headers, stall_seconds(self.network, source.waited)) as response:
            if response.status not in (200, 206):
                raise error_of(source, response)
            yield response


class Retry:
    """Tries sources in order and stays with one that works, until `patience` passes with no progress.

    Threads may share one. `fix` says what would cure a failure, and `refusal_fix` one in which all sources refuse.
    """

    def __init__(self, client: Client, sources: Sequence[Source], what: str, fix: str, refusal_fix: str = "") -> None:
        self.client = client
        self.sources = list(sources)
        self.what = what
        self.fix = fix
        self.refusal_fix = refusal_fix or fix
        self.failures: dict[Source, AttemptFailed] = {}
        self.reached: set[Source] = set()
        self.ready_at = dict.fromkeys(sources, 0.0)
        self.current = self.sources[0]
        self.pause = 0.25
        self.has_progressed = False
        self.progressed_at = time.monotonic()
        self.lock = threading.Lock()

    @property
    def waited(self) -> float:
        """The seconds since the last progress."""
        return time.monotonic() - self.progressed_at

    def progressed(self) -> None:
        self.has_progressed = True
        self.progressed_at = time.monotonic()
        self.pause = 0.25
        self.reached.add(self.current)

    def run(self, attempt: Callable[[Source], T], moved: Callable[[], object] = lambda: None) -> T:
        """Repeat the attempt until it returns. One that changes the value of `moved` is not held against its source."""
        while True:
            source = self.current
            wait = self.ready_at[source] - time.monotonic()
            if wait > 0:
                time.sleep(min(wait, 0.5))
                continue
            before = moved()
            try:
                return attempt(source._replace(waited=self.waited))
            except AttemptFailed as error:
                if moved() == before or error.final:
                    with self.lock:
                        self.after_failure(source, error)

    def after_failure(self, source: Source, error: AttemptFailed) -> None:
        """Rest this source for a while, and choose the next."""
        now = time.monotonic()
        patience = self.client.network["patience"]
        self.failures[source] = error
        if isinstance(error, Gated) and not self.has_progressed:
            error.final = True
        if error.answered:
            self.reached.add(source)
        self.ready_at[source] = max(self.ready_at[source], now + (error.wait or self.pause))
        self.pause = min(self.pause * 1.5, 10, patience / 4)
        remaining = [each for each in self.sources if not (each in self.failures and self.failures[each].final)]
        if self.failures.keys() == self.ready_at.keys():
            self.give_up_if_hopeless(remaining)
        self.current = min(remaining, key=self.ready_at.__getitem__)
        if self.current != source:
            self.client.meter.note(f"{source.name}: {error}{RETRY_NOTE_MARKER}{self.current.name}")
        elif error.wait:
            self.client.meter.note(f"{source.name}: {error}; waiting {error.wait:g} s, as told")
        elif self.waited > 5:
            self.client.meter.note(f"{source.name}: {error}{RETRY_NOTE_MARKER}again for up to {patience:g} s")

    def give_up_if_hopeless(self, remaining: list[Source]) -> None:
        patience = self.client.network["patience"]
        answers = [f"{source.name}: {self.failures[source]}" for source in self.sources]
        # Once one source has refused, another that has never been reached is no reason to wait.
        if len(remaining) < len(self.sources) and not self.reached.intersection(remaining):
            message = f"cannot get {self.what}: {'; '.join(answers)}"
            if any(isinstance(error, Gated) for error in self.failures.values()):
                raise Failure(f"{message}; {GATED}", GATED_FIX, answers)
            raise Failure(message, self.refusal_fix, answers)
        if self.waited > patience:
            message = f"no progress on {self.what} for {patience:g} s (network.patience): {'; '.join(answers)}"
            raise GaveUp(message, self.fix, answers)
