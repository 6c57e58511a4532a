"""--via peers: one host fetches or builds each artifact, and each host that has it serves it to the others."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from gpubox.delivery.leaders import Leaders, offer_of, show_waiting
from gpubox.onhost.artifacts.artifact import Offer
from gpubox.onhost.net import sharing
from gpubox.onhost.runtime.errors import Failure
from gpubox.remote.calls import call
from gpubox.remote.session import Session
from gpubox.report.events import Note
from gpubox.runner.target import Target
from gpubox.runner.via import Via
from gpubox.step import Job, Step

RECEIVERS = 2  # of one source at a time. The rest wait, and are served sooner by those two
ROLL_CALL = 10  # seconds for all hosts to say what they have, before the first goes outside


@dataclass(eq=False)
class Peer:
    """A host as a source. It has a connection of its own, since it serves on after its own steps are done."""

    target: Target
    offers: dict[str, Offer] = field(default_factory=dict)  # by kind
    receivers: set[tuple[Target, str]] = field(default_factory=set)  # hosts, with their steps
    is_broken: bool = False
    session: Session | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def store(self, kind: str) -> str:
        """The URL under which it now serves these files, or "" if it cannot."""
        target = self.target
        network = self.target.host.network
        with self.lock:
            try:
                if not self.is_broken:
                    impatient = msgspec.structs.replace(target.entry.settings.ssh, reconnect=1)
                    self.session = self.session or Session(impatient, target.secrets, lambda _: None)
                    wanted = self.offers[kind]["files"]
                    return self.session.ask(call(sharing.share, wanted, network.peer_port or 0, network.proxy or ""))
            except Failure as failure:
                self.is_broken = True
                target.emit(Note(f"this host cannot serve its peers: {failure.message}; {failure.fix}", "warning"))
        return ""


class Peers(Via):
    def __init__(self, hosts: int) -> None:
        self.turns = Leaders()
        self.lock = threading.Lock()
        self.peers: dict[Target, Peer] = {}
        self.hosts = hosts
        self.deadline = time.monotonic() + ROLL_CALL
        self.heard: set[Target] = set()
        self.awaited: set[Target] = set()  # past the deadline too

    def await_word(self, target: Target) -> None:
        self.awaited.add(target)

    def prepare(self, target: Target, steps: Sequence[Step[Any]], dry_run: bool) -> None:
        for step in steps:
            if not (dry_run or target.plans[step.name].job):
                self.enlist(target, step)
        self.heard.add(target)

    def enlist(self, target: Target, step: Step[Any]) -> None:
        if (offer := offer_of(target, step)) and offer["files"]:
            with self.lock:
                self.peers.setdefault(target, Peer(target)).offers[offer["kind"]] = offer

    def supply(self, target: Target, step: Step[Any], job: Job) -> Job | None:
        if not (kind := self.turns.kind(target, step)):
            return job
        maker = self.turns.maker(kind, target)
        with self.lock:
            having = [peer for peer in reversed(self.peers.values()) if kind in peer.offers and not peer.is_broken]
            best = sorted(having, key=lambda peer: len(peer.receivers))[:2]  # the second is a spare
            is_free = best and len(best[0].receivers) < RECEIVERS
            if is_free:
                best[0].receivers.add((target, step.name))
        if is_free:
            return self.served_by(best, kind, target, step, job)
        if best or maker is not target:
            show_waiting(target, step, (best[0].target if best else maker).entry.name)
            return None
        is_late = time.monotonic() > self.deadline and self.awaited <= self.heard
        return job if is_late or len(self.heard) == self.hosts else None

    def served_by(self, peers: list[Peer], kind: str, target: Target, step: Step[Any], job: Job) -> Job | None:
        if not (store := peers[0].store(kind)):
            return None
        target.emit(Note(f"taking it from {peers[0].target.entry.name}", step.name))
        spares = filter(None, (peer.store(kind) for peer in peers[1:]))
        manifest = peers[0].offers[kind]["manifest"]
        return replace(job, call=job.call.plus(manifest=manifest) if manifest else job.call, stores=[store, *spares])

    def finished(self, target: Target, step: Step[Any]) -> None:
        self.enlist(target, step)
        self.turns.end(target, step)
        self.release(target, [step])

    def leave(self, target: Target) -> None:
        self.heard.add(target)
        self.turns.leave(target)
        self.release(target, target.steps)

    def release(self, target: Target, steps: Sequence[Step[Any]]) -> None:
        with self.lock:
            for peer in self.peers.values():
                peer.receivers -= {(target, step.name) for step in steps}

    def close(self) -> None:
        """A host's server ends with the connection that started it."""
        for peer in list(self.peers.values()):
            if peer.session:
                peer.session.close()
