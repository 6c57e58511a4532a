"""What a pool needs from the controller: carrying its secrets to a new member, and comparing it with the inventory."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence

from gpubox.onhost.gateway.state import AUTO, PoolSettings
from gpubox.onhost.pool import invitation, membership, record
from gpubox.onhost.pool.membership import Facts
from gpubox.onhost.pool.record import Member
from gpubox.onhost.runtime.errors import NEEDS_PERSON, USAGE, Failure
from gpubox.recipe import Recipe
from gpubox.remote import ssh_config
from gpubox.remote.calls import call
from gpubox.report.events import Note
from gpubox.runner.options import Confirm, require_consent
from gpubox.runner.other_hosts import ask_each, connect
from gpubox.runner.target import Target
from gpubox.settings.inventory import Entry, Inventory
from gpubox.steps.pool import POOL_STEP, box_of

TAKES_AUTHORITY = (
    "the box takes the pool's authority, and its clients then fail until they are given it: {inv} keys --ca"
)
FOUND_ANYWAY = "Found a new pool? That is right only if they are in none."


class Pools:
    def __init__(self, chosen: Sequence[Entry[Recipe]], read_inventory: Callable[[], Inventory[Recipe]]) -> None:
        self.chosen = chosen
        self.read_inventory = read_inventory
        self.lock = threading.Lock()
        self.sponsors: dict[str, Entry[Recipe]] = {}  # by pool: a host that has its secrets
        self.first_seen: dict[str, tuple[str, str]] = {}  # by pool: its identity, and the host that showed it

    @functools.cached_property
    def not_chosen(self) -> list[Entry[Recipe]]:
        return list(self.read_inventory().others([entry.name for entry in self.chosen]))

    def entries_of(self, pool: str) -> list[Entry[Recipe]]:
        """Return the hosts that may be in the pool. One that the inventory lacks may be in any."""
        entries = (*self.chosen, *self.not_chosen)
        return [entry for entry in entries if entry.is_provisional or entry.settings.gateway.pool == pool]

    def admit(self, target: Target, confirm: Confirm) -> bool:
        """Give the host its pool's secrets, if it lacks them. Return whether they came from another host."""
        facts: Facts = target.facts[POOL_STEP]
        wanted = facts["wanted"]
        if not wanted or facts["has_secrets"]:
            return False
        self.require_own_peer_address(target, wanted)
        frontends = [backend["frontend"] for backend in facts["state"]["backends"].values()]
        if not facts["state"]["pool"] and any(frontend["tls"] == AUTO for frontend in frontends):
            target.warn(TAKES_AUTHORITY)
            require_consent(confirm, f"Go on with {target.entry.name}?", "nothing was changed")
        newcomer = {wanted["peer_address"]: record.invited(**box_of(target.host), port=wanted["peer_port"])}
        with self.lock:
            sponsor = self.sponsors.get(wanted["name"]) or self.find_sponsor(target, wanted, confirm)
            if sponsor:
                with contextlib.closing(connect(sponsor, target)) as session:
                    issued = session.as_root(call(invitation.issue, newcomer))
                target.session.as_root(call(invitation.accept, issued, target.host.user))
            else:
                names = certificate_names([target.entry, *self.entries_of(wanted["name"])])
                target.session.as_root(call(invitation.found, wanted["name"], newcomer, names, target.host.user))
                target.emit(Note(f"founding the pool {wanted['name']}", POOL_STEP))
            self.sponsors[wanted["name"]] = sponsor or target.entry
        return bool(sponsor)

    def withdraw(self, target: Target) -> None:
        """Take the pool's secrets off a host that will not join after all."""
        target.session.as_root(call(membership.leave))

    def require_own_peer_address(self, target: Target, wanted: PoolSettings) -> None:
        given = target.host.gateway.peer_address
        for entry in self.entries_of(wanted["name"]):
            is_other_box = entry.settings.ssh != target.entry.settings.ssh
            if given and is_other_box and entry.settings.gateway.peer_address == given:
                message = f"{entry.name} has the gateway.peer_address {wanted['peer_address']} too"
                raise Failure(message, "set it for each host, and not for the group", code=USAGE)

    def find_sponsor(self, target: Target, wanted: PoolSettings, confirm: Confirm) -> Entry[Recipe] | None:
        """Return the host that knows most of the pool. If none does and some cannot be asked, ask the user."""
        others = [entry for entry in self.entries_of(wanted["name"]) if entry.name != target.entry.name]
        answers = ask_each(others, target, call(invitation.members_known, wanted["name"]))
        counts = [0 if isinstance(answer, Failure) else answer for answer in answers]
        if any(counts):
            return others[counts.index(max(counts))]
        unasked = [entry.name for entry, answer in zip(others, answers, strict=True) if isinstance(answer, Failure)]
        if unasked:
            names = ", ".join(unasked)
            target.warn(f"no host that answers is in the pool {wanted['name']}, but these cannot be asked: {names}")
            require_consent(confirm, FOUND_ANYWAY, "nothing was changed")
        return None

    def require_one_pool(self, target: Target, known: record.Record) -> None:
        identity, first = self.first_seen.setdefault(known["name"], (known["identity"], target.entry.name))
        if identity != known["identity"]:
            message = f"{first} and {target.entry.name} are in two pools named {known['name']}, founded apart"
            fix = "provision the one that is to move with --set gateway.pool=none, and then both together"
            raise Failure(message, fix, code=NEEDS_PERSON)

    def review(self, target: Target, force: bool, has_changed: bool) -> None:
        """Compare the pool with the settings, once the host's steps are done."""
        facts: Facts = target.facts[POOL_STEP]
        pool = facts["state"]["pool"]
        if not (pool and facts["wanted"]):
            return
        self.require_one_pool(target, facts["record"])
        for warning in self.hosts_that_need_a_run(facts["record"], pool):
            target.warn(warning)
        if has_changed and is_second_model(target, facts["record"], pool):
            task = target.service.engine.task()
            target.warn(f"the pool now has two {task} models, so each request must name its model")
        if gone := self.gone_for_good(target, facts, force):
            target.session.as_root(call(membership.forget, list(gone)))
            names = ", ".join(member["name"] for member in gone.values())
            target.emit(Note(f"dropped from the pool what is down and is not listed for it: {names}", POOL_STEP))

    def hosts_that_need_a_run(self, known: record.Record, pool: PoolSettings) -> Iterator[str]:
        members = record.joined(known).values()
        for entry in self.not_chosen:
            if entry.settings.gateway.pool == pool["name"] and not any(is_box(entry, each) for each in members):
                yield f"{entry.name} is not in the pool {pool['name']} yet; it joins when it is provisioned"
        for member in record.set_otherwise(known, pool["peer_address"]).values():
            if not any(is_box(entry, member) for entry in self.chosen):
                yield f"{member['name']} needs a run too, since it has another gateway.address, port or TLS"

    def gone_for_good(self, target: Target, facts: Facts, force: bool) -> dict[str, Member]:
        """Return the members that are down, and that the inventory no longer lists or that are now at another address.

        With no inventory, only --force says that a member which is down is gone.
        """
        members = record.present(facts["record"])
        down = {address: each for address, each in members.items() if address in facts["silent"] or not each["version"]}
        live_names = {member["name"] for address, member in members.items() if address not in down}
        entries = self.entries_of(facts["record"]["name"])
        knows_all = force or target.entry.remembered is None
        gone = {}
        for address, member in down.items():
            is_listed = any(is_box(entry, member) for entry in entries)
            if member["name"] in live_names or (knows_all and not is_listed):
                gone[address] = member
        return gone


def is_second_model(target: Target, known: record.Record, pool: PoolSettings) -> bool:
    """Whether this box alone has the pool's second model for a task. With one, clients could send any name."""
    task = target.service.engine.task()
    rivals = []
    for copies in record.copies_by_model(known).values():
        if any(task in copy["tasks"] for copy in copies.values()):
            rivals.append(copies)
    is_only_here = any(list(copies) == [pool["peer_address"]] for copies in rivals)
    return len(rivals) == 2 and is_only_here


def is_box(entry: Entry[Recipe], member: Member) -> bool:
    return bool({entry.name, entry.settings.ssh.address.lower()} & {member["name"], member["reached_as"]})


def certificate_names(entries: list[Entry[Recipe]]) -> list[str]:
    """Return the names that these hosts' certificates will need."""
    names = []
    for entry in entries:
        ssh = entry.settings.ssh
        with contextlib.suppress(Failure):  # that host's own run says why
            names.append("127.0.0.1" if ssh.address == "local" else ssh_config.resolve(ssh).address)
        names += [*entry.settings.gateway.names, entry.settings.gateway.address or ""]
    return [name.lower() for name in names]
