"""A guest is driven through seeded runs, damage and power cuts, with a person's files strewn about."""

import contextlib
import random
import time

import pytest

from tests.cli import REAL
from tests.e2e.box import CLONE, CUTLASS, HOME
from tests.e2e.test_damage import HARMS, KINDS, STATE, harm
from tests.e2e.test_prune import newer

ROUNDS = 24 if REAL else 1
MOVES = 8
PLACES = [
    f"{HOME}/ninfer_models",
    CUTLASS,
    CLONE,
    f"{CLONE}/.git",
    f"{CLONE}/build-v100-duo/apps",
    f"{STATE}/_gateway",
    f"{STATE}/ninfer/stamps",
    f"{STATE}/ninfer/releases",
    f"{STATE}/ninfer/releases/current",
]


class Owner:
    def __init__(self, box, seed):
        self.box, self.chance = box, random.Random(seed)
        self.keys, self.revoked, self.planted = {"default": box.key}, [], set()
        box.settings["serve.keep_releases"] = 2

    def plant(self):
        name, place = f"mine-{len(self.planted)}", self.chance.choice(PLACES)
        if self.box.exists(place):
            self.box.run(f"echo {name} > {place}/{name}; chown ocadmin {place}/{name}")
            self.planted.add(name)

    def provision(self):
        self.box.inv("provision", "--only", "service", "--force", code=None)  # past a rollback
        ran = self.box.inv("provision", code=None)
        if ran.code:  # damage to an earlier step kept the service from being forced alone
            assert "rolled back from" in ran.err, ran.text
            self.box.inv("provision", "--force")
        assert self.lets_everybody_in()

    def other_settings(self):
        choices = [
            {"serve.max_context": self.chance.randrange(1000, 9000)},
            {"source.ref": self.chance.choice(["next", "master"])},
            newer(self.box.world),
        ]
        return self.chance.choice(choices)

    def change(self):
        settings = self.other_settings()
        if self.box.inv("provision", settings=settings, code=None).code == 0:
            self.box.settings |= settings

    def bad_change(self):
        worked = self.lets_everybody_in()
        bad = self.chance.choice([{"serve.max_context": 100_000}, {"serve.environment.LAB_ANSWER": "????"}])
        assert self.box.inv("provision", settings=self.other_settings() | bad, code=None).code
        assert self.lets_everybody_in() or not worked

    def rollback(self):
        self.box.inv("rollback", code=None)

    def add_key(self):
        name = f"person{len(self.keys) + len(self.revoked)}"
        self.keys[name] = self.box.inv("keys", "--add", name).host["key"]

    def revoke_key(self):
        self.add_key()
        name = self.chance.choice(sorted(self.keys))
        self.box.inv("keys", "--revoke", name)
        self.revoked.append(self.keys.pop(name))

    def prune(self):
        self.box.inv("prune", "--yes")

    def damage(self):
        kind = self.chance.choice(KINDS).replace("(", r"\(").replace(")", r"\)")
        paths = sorted(self.box.run(f"find {kind} -type f ! -name 'mine-*'").splitlines())
        path, how = self.chance.choice(paths), self.chance.choice(list(HARMS))
        print(" ", path, how)
        harm(self.box, path, how)
        self.power_cut()
        self.check()
        self.provision()

    def power_cut(self):
        self.box.guest.cut_power()
        self.box.guest.boot()

    def power_cut_in_a_change(self):
        running = self.box.start("provision", settings=self.other_settings())
        time.sleep(self.chance.uniform(1, 6))
        running.kill()
        self.power_cut()

    def is_answered(self, key):
        with contextlib.suppress(OSError):
            return str(self.box.post(key=key)).startswith("Hello")
        return False

    def lets_everybody_in(self):
        """Within the time that a start takes."""
        deadline = time.monotonic() + 15
        while not (answered := all(map(self.is_answered, self.keys.values()))) and time.monotonic() < deadline:
            time.sleep(0.3)
        return answered

    def check(self):
        works, status = self.lets_everybody_in(), self.box.plain("status", "--check", code=None)
        assert status.code == (0 if works else 1), status.text
        assert not any(map(self.is_answered, ["", *self.revoked]))
        ports = set(self.box.run("ss -Hltn | awk '{sub(/.*:/, \"\", $4); print $4}'").split())
        by_socket = "runuser -u nobody -- curl -s --unix-socket /run/gpubox/ninfer.sock x/v1/models"
        assert ports <= {"22", "8080"} and self.box.run(by_socket, check=False) == ""
        self.check_files()

    def check_files(self):
        """A damaged folder is renamed, with all that is in it."""
        found = self.box.run(f"find {HOME} {STATE} -name 'mine-*' -exec cat {{}} +").split()
        assert set(found) == self.planted


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_nobody_gets_in_nothing_is_lost_and_status_is_right(box, seed):
    owner = Owner(box, seed)
    moves = "provision change bad_change rollback add_key revoke_key prune damage power_cut_in_a_change".split()
    for move in owner.chance.choices(moves, weights=[1, 3, 2, 2, 1, 2, 2, 3, 3], k=MOVES):
        print(move)
        owner.plant()
        getattr(owner, move)()
        owner.check()
    owner.provision()
    box.inv("uninstall", "--purge", "--yes")
    owner.check_files()
