"""What a pool's members must agree on, with no host."""

import functools
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpubox.onhost.gateway import certificates, usage
from gpubox.onhost.pool import balancer_config, key_merge, keys, record
from gpubox.operations.uninstall import loses_authority
from tests.cli import gpubox
from tests.unit.test_gateway import gateway

HASHES = st.sampled_from([digit * 64 for digit in "012345"])
KEYS = st.fixed_dictionaries({"hash": HASHES, "made": st.sampled_from(["", "2026", "2027"])})
STORES = st.fixed_dictionaries(
    {
        "keys": st.dictionaries(st.sampled_from(["alice", "bob", "default"]), KEYS),
        "revoked": st.dictionaries(HASHES, st.sampled_from(["alice", "bob"]), max_size=2),
    }
)
SEEDED = settings(derandomize=True, max_examples=200, deadline=None)


@SEEDED
@given(st.lists(STORES, min_size=2, max_size=4), st.randoms(use_true_random=False))
def test_keys_come_to_agree_with_none_lost_and_none_revived(stores, random):
    revoked = {key_hash for store in stores for key_hash in store["revoked"]}
    working = {key["hash"] for store in stores for key in store["keys"].values()} - revoked
    pairs = list(itertools.combinations(range(len(stores)), 2))
    for _ in range(2):
        for one, other in random.sample(pairs, len(pairs)):
            stores[other] = key_merge.merged(stores[other], stores[one])
            stores[one] = key_merge.merged(stores[one], stores[other])
    assert all(store == stores[0] for store in stores)
    assert {key["hash"] for key in stores[0]["keys"].values()} == working and stores[0]["revoked"].keys() == revoked


@SEEDED
@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 2), st.booleans()), min_size=1, max_size=4))
def test_members_agree_in_any_order(changes):
    entries = [{box: record.invited(box, box, 1) | {"version": n, "has_left": left}} for box, n, left in changes]
    first, *others = (functools.reduce(record.merged, order, {}) for order in itertools.permutations(entries))
    assert all(other == first for other in others)
    assert all(first[box]["version"] >= version for box, version, _ in changes)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_two_additions_of_a_key_always_meet_on_some_member(count):
    members = set("abcd"[:count])
    parts = [set(part) for size in range(count + 1) for part in itertools.combinations(members, size)]
    majorities = [part for part in parts if keys.is_majority(part, members)]
    assert all(one & other for one in majorities for other in majorities)
    assert all(part in majorities or members - part in majorities for part in parts)


def test_a_pools_authority_is_for_private_subnets_and_for_no_public_neighbour():
    limits = certificates.constraints(["10.0.0.1", "10.0.0.2", "8.8.8.8"], with_neighbours=True)
    assert limits == "permitted;DNS:invalid,permitted;IP:10.0.0.0/255.255.255.0,permitted;IP:8.8.8.8/255.255.255.255"


@pytest.mark.parametrize("copies, seconds", [(1, 1), (19, 1), (30, 3)])
def test_a_large_pool_checks_each_copy_less_often(copies, seconds):
    member = record.invited("a", "a", 1) | {"version": 1, "copies": {"model": {}}}
    assert balancer_config.check_seconds({"members": dict.fromkeys(map(str, range(copies)), member)}) == seconds


@pytest.mark.parametrize(
    ("written", "said"),
    [
        (["port=8443", "pool=My Lab"], "a name of up to 64"),
        (["port=8443", "pool=lab", "address=10.0.0.9:8443"], "not an IPv4 address"),
        (["port=8443", "pool=lab", "address=llm.lan"], "not an IPv4 address"),
        (["port=8443", "pool=lab", "peer_address=gpu1"], "not an address"),
        (["port=7443", "pool=lab"], "must differ"),
    ],
)
def test_bad_settings(written, said):
    assert said in gateway(*written, code=2).err


@pytest.mark.parametrize("written, said", [("pool: lab", "needs gateway.port"), ("address: 10.0.0.9", "gateway.pool")])
def test_a_setting_that_needs_another_is_refused_before_any_connection(tmp_path, written, said):
    (tmp_path / "hosts.yml").write_text(
        f"hosts: {{box: {{ssh: {{address: 127.0.0.1, port: 1}}, gateway: {{{written}}}}}}}"
    )
    assert said in gpubox("provision", "--host", "box", "--inventory", tmp_path / "hosts.yml", code=2).err


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("2026-01-02T03:04:05Z a 10.0.0.1 POST /v1/messages 200 ninfer 9 12 34", [(12, 34, False)]),
        ("2026-01-02T03:04:05Z a 10.0.0.1 POST /v1/messages 200 ninfer 9 - -", [(0, 0, True)]),
        ("\0\0002026-01-02T03:04:05Z a 10.0.0.1 POST /v1/messages 200 ninfer 9", [(0, 0, True)]),  # of 0.2.0
        ("2026-01-02T03:04:05Z a 10.0.0.1 POST /tokenize 200 ninfer:quick 9 - -", [(0, 0, False)]),
        ("2026-01-02T03:04:05Z a 10.0.0.1 POST /v1/messages 429 gateway:1 9 - -", [(0, 0, False)]),
        ("Proxy gateway:8080 stopped (cumulated conns: FE: 3, BE: 0).", []),
        ("2026-01-02T03:04:05Z a 10.0", []),
    ],
)
def test_lines_of_the_log(line, read):
    assert [request[3:] for request in usage.requests_in([line])] == read


@pytest.mark.parametrize(
    "pool, tls, warned", [(None, ["auto"], ["other"]), (None, [], []), ({"name": "lab"}, ["auto"], [])]
)
def test_uninstalling_asks_only_if_another_instance_would_lose_the_pools_authority(pool, tls, warned):
    frontends = {"own": {"pool": {"name": "lab"}, "tls": ["auto"]}, "other": {"pool": pool, "tls": tls}}
    now = {"pool": {"name": "lab"}, "backends": {name: {"frontend": each} for name, each in frontends.items()}}
    assert loses_authority(now, "own") == warned
