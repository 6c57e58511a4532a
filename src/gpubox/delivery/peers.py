"""--via peers: one host fetches or builds each artifact, and each host that has it serves it to the others."""

import threading
import time
from collections.abc import Sequence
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
from gpubox.runner.via import ORIGINS, Supply, Via
from gpubox.step import Job, Step

MOST_RECEIVERS = 2  # hosts that download from one peer at once. The rest wait, and can then use those two as sources
REPORTING_SECONDS = 10  # for all hosts to say what they have, before the first goes to the internet


class Peer:
    """A host as a source. It has a connection of its own, since it goes on serving after its own steps are done."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.offers: dict[str, Offer] = {}  # by kind
        self.receivers: set[tuple[Target, str]] = set()  # hosts, with their steps
        self.is_broken = False
        self.session: Session | None = None
        self.lock = threading.Lock()

    def serve(self, kind: str) -> str:
        """Have it serve the files of this kind. Return their URL, or "" if it cannot."""
        with self.lock:
            if self.is_broken:
                return ""
            try:
                return self.share(self.offers[kind]["files"])
            except Failure as failure:
                self.is_broken = True
                self.target.warn(f"this host cannot serve its peers: {failure.message}; {failure.fix}")
                return ""

    def share(self, paths: dict[str, str]) -> str:
        if not self.session:
            impatient = msgspec.structs.replace(self.target.entry.settings.ssh, reconnect=1)
            self.session = Session(impatient, self.target.secrets, lambda _: None)
        network = self.target.host.network
        return self.session.ask(call(sharing.share, paths, network.peer_port or 0, network.proxy or ""))


class Peers(Via):
    def __init__(self, host_count: int) -> None:
        self.host_count = host_count
        self.leaders = Leaders()
        self.lock = threading.Lock()
        self.peers: dict[Target, Peer] = {}
        self.deadline = time.monotonic() + REPORTING_SECONDS
        self.reported: set[Target] = set()  # the hosts that have said what they have
        self.expected: set[Target] = set()  # those that are waited for past the deadline too

    def expect(self, target: Target) -> None:
        self.expected.add(target)

    def prepare(self, target: Target, steps: Sequence[Step[Any]], dry_run: bool) -> None:
        for step in steps:
            if not (dry_run or target.plans[step.name].job):
                self.add_offer(target, step)
        self.reported.add(target)

    def add_offer(self, target: Target, step: Step[Any]) -> None:
        offer = offer_of(target, step)
        if offer and offer["files"]:
            with self.lock:
                self.peers.setdefault(target, Peer(target)).offers[offer["kind"]] = offer

    def supply(self, target: Target, step: Step[Any], job: Job) -> Supply | None:
        kind = self.leaders.kind(target, step)
        if not kind:
            return ORIGINS
        leader = self.leaders.leader(kind, target)
        with self.lock:
            sources = self.least_busy(kind)
            has_room = bool(sources) and len(sources[0].receivers) < MOST_RECEIVERS
            if has_room:
                sources[0].receivers.add((target, step.name))
        if has_room:
            return self.supply_from(sources, kind, target, step)
        if sources or leader is not target:
            show_waiting(target, step, sources[0].target if sources else leader)
            return None
        return ORIGINS if self.all_have_reported() else None

    def least_busy(self, kind: str) -> list[Peer]:
        """Return a source for this kind and a spare, as far as there are any."""
        peers = [peer for peer in reversed(self.peers.values()) if kind in peer.offers and not peer.is_broken]
        return sorted(peers, key=lambda peer: len(peer.receivers))[:2]

    def all_have_reported(self) -> bool:
        is_late = time.monotonic() > self.deadline and self.expected <= self.reported
        return is_late or len(self.reported) == self.host_count

    def supply_from(self, sources: list[Peer], kind: str, target: Target, step: Step[Any]) -> Supply | None:
        first, *spares = sources
        url = first.serve(kind)
        if not url:
            return None
        target.emit(Note(f"taking it from {first.target.entry.name}", step.name))
        spare_urls = [spare.serve(kind) for spare in spares]
        return Supply(first.offers[kind]["manifest"], stores=[url, *filter(None, spare_urls)])

    def finished(self, target: Target, step: Step[Any]) -> None:
        self.add_offer(target, step)
        self.leaders.finished(target, step)
        self.stop_receiving(target, [step])

    def leave(self, target: Target) -> None:
        self.reported.add(target)
        self.leaders.leave(target)
        self.stop_receiving(target, target.steps)

    def stop_receiving(self, target: Target, steps: Sequence[Step[Any]]) -> None:
        with self.lock:
            for peer in self.peers.values():
                peer.receivers -= {(target, step.name) for step in steps}

    def close(self) -> None:
        """Close the connections, which ends the file servers that they started."""
        for peer in list(self.peers.values()):
            if peer.session:
                peer.session.close()
