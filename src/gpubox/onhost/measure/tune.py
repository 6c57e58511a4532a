"""Timing the server under other settings, as one job. The server that was there is put back whatever happens."""

from __future__ import annotations

import contextlib
import difflib
import re
import signal
import statistics
import time
from typing import Any, Iterator, TypedDict

from ..releases import downtime, trial
from ..runtime import files
from ..runtime.errors import Failure
from ..runtime.meter import meter
from ..server import access, engine_api
from ..server.records import Release
from ..server.running import Process
from ..server.spec import Server, load_stamp
from ..system import gpus, processes
from . import bench, search
from .bench import Load, Round

MIN_TIMING_SECONDS = 3  # seconds for which a trial goes on timing rounds, once it has two
QUESTION = [{"role": "user", "content": "What is the capital of France? Answer in one sentence."}]


class Candidate(TypedDict):
    label: str
    choice: search.Choice
    serve: dict[str, Any]  # the settings that differ
    release: Release


class Trial(search.Timing):
    serve: dict[str, Any]
    per_client: float  # tokens a second, once an answer has begun
    first_token_seconds: float
    memory: int  # MiB
    failure: dict[str, Any] | None


class Times(TypedDict):
    """In seconds."""

    allowed: float  # for the whole job
    loading: float  # that a start is expected to take
    compiling: float  # that a start may take besides, under settings that are new to the engine


class Halt(BaseException):
    """Time is up, or the user has cancelled. It is no failure of the trial that it ends."""


def last_load(server: Server) -> float | None:
    return files.load(load_stamp(server)).get("seconds")


def restore_seconds(load: float) -> float:
    """Return the time that is kept for stopping a trial and loading the server again."""
    return 12 + 1.5 * load


def memory_of(unit: str) -> int:
    """Return the MiB that the unit holds on the cards, or else in RAM."""
    status = "".join(files.read(f"/proc/{pid}/status") for pid in processes.of_unit(unit))
    return gpus.nvidia(unit)["held"] or sum(map(int, re.findall(r"VmRSS:\s+(\d+)", status))) >> 10


def timed(server: Server, process: Process, load: Load) -> list[Round]:
    meter.progress("warming up")
    sized = bench.sized(server, process, load)
    bench.warm_up(server, process, sized)
    meter.progress("timing")
    rounds: list[Round] = []
    enough = time.monotonic() + MIN_TIMING_SECONDS
    while len(rounds) < 2 or time.monotonic() < enough:
        rounds.append(bench.one_round(server, process, sized))
    return rounds


def failed(number: int, candidate: Candidate, failure: Failure) -> Trial:
    return {
        "candidate": number,
        "serve": candidate["serve"],
        "rates": [],
        "per_client": 0,
        "first_token_seconds": 0,
        "memory": 0,
        "failure": failure.as_json(),
    }


class Tuner:
    def __init__(self, server: Server, candidates: list[Candidate], load: Load, times: Times) -> None:
        self.server = server
        self.candidates = candidates
        self.load = load
        self.loading = times["loading"]  # of the present settings, when they were last started
        self.longest_loading = times["loading"]
        self.compiling = times["compiling"]
        self.closed = access.is_closed(server["unit"])
        self.end = time.monotonic() + times["allowed"]
        self.trials: list[Trial] = []
        self.lengths: list[float] = []  # of the trials that worked
        self.answer = ""  # of the present settings

    @property
    def left(self) -> float:
        return self.end - restore_seconds(self.loading) - time.monotonic()

    def allowed(self) -> int:
        return max(0, int(self.left / statistics.mean(self.lengths)))

    @contextlib.contextmanager
    def in_time(self) -> Iterator[None]:
        """End the block when time is up. That takes a signal, since an engine may hang at any point."""

        def check_time(*_: object) -> None:
            if self.left < 0 or meter.cancelled:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise Halt

        signal.signal(signal.SIGALRM, check_time)
        with contextlib.suppress(Halt):
            signal.setitimer(signal.ITIMER_REAL, 0.25, 0.25)
            try:
                yield
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)

    def start(self, number: int) -> Process:
        release = self.candidates[number]["release"]
        began = time.monotonic()
        trial.start(self.server, release, self.closed)
        patience = 30 + 3 * self.longest_loading + self.compiling if self.trials else self.server["start_seconds"]
        process = engine_api.require_working({**self.server, "start_seconds": patience})
        engine_api.require_settings(process._replace(promises=release["promises"]))
        seconds = time.monotonic() - began
        self.longest_loading = max(self.longest_loading, seconds)
        if number == search.PRESENT:
            self.loading = seconds
        return process

    def require_sense(self, process: Process) -> None:
        """Require an answer much like that under the present settings, whatever the model."""
        request = {**self.server["request"], "messages": QUESTION, "temperature": 0}
        _, reply = engine_api.complete({**self.server, "request": request}, process)
        answer = engine_api.answer_in(reply)
        self.answer = self.answer or answer
        if not answer or difflib.SequenceMatcher(None, self.answer, answer, autojunk=False).ratio() < 0.5:
            raise Failure(f"it answers {answer[:40]!r}, where the present settings give {self.answer[:40]!r}")

    def attempt(self, number: int) -> Trial:
        began = time.monotonic()
        process = self.start(number)
        rounds = timed(self.server, process, self.load)
        self.require_sense(process)
        samples = [sample for each in rounds for sample in each["samples"]]
        self.lengths.append(time.monotonic() - began)
        return {
            "candidate": number,
            "serve": self.candidates[number]["serve"],
            "rates": [each["tokens_per_second"] for each in rounds],
            "per_client": statistics.median(sample["decode_tokens_per_second"] for sample in samples),
            "first_token_seconds": statistics.median(sample["first_token_seconds"] for sample in samples),
            "memory": memory_of(self.server["unit"]),
            "failure": None,
        }

    def measure(self, number: int) -> Trial:
        try:
            done = self.attempt(number)
        except Failure as failure:
            if not self.trials:
                raise
            done = failed(number, self.candidates[number], failure)
        self.trials.append(done)
        found = done["failure"]["message"] if done["failure"] else f"{search.speed([done]):.1f} tokens a second"
        meter.note(f"trial {len(self.trials)}, {self.candidates[number]['label']}: {found}")
        return done


def run(server: Server, candidates: list[Candidate], load: Load, times: Times) -> list[Trial]:
    """Time the candidates, of which the first has the present settings."""
    with downtime.requests_kept_out(server, hold=False, extra_seconds=times["allowed"]):
        tuner = Tuner(server, candidates, load, times)
        tried_all = False
        with trial.guarded(server), tuner.in_time():
            tried_all = search.search([candidate["choice"] for candidate in candidates], tuner.measure, tuner.allowed)
        engine_api.verify(server)
    if meter.cancelled:
        raise Failure("tuning was cancelled; the server that was there is back, and answers")
    if not tried_all:
        meter.note("the time ran out before every setting was tried; more --minutes may find a faster one")
    return tuner.trials
