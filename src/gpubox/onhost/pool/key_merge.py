"""Merging two members' keys. A revocation always wins, and the order of merging makes no difference."""

from __future__ import annotations

from ..gateway.api_keys import Key, KeyStore, second_name


def merged(ours: KeyStore, theirs: KeyStore) -> KeyStore:
    revoked = dict(ours["revoked"])
    for key_hash, name in theirs["revoked"].items():
        revoked[key_hash] = min(name, revoked.get(key_hash, name))

    names: dict[str, str] = {}  # by hash
    dates: dict[str, str] = {}
    for name, key in (*ours["keys"].items(), *theirs["keys"].items()):
        key_hash = key["hash"]
        if key_hash not in revoked:
            # The longer name wins, so that a key which has been given a second name keeps it.
            names[key_hash] = max(name, names.get(key_hash, name), key=lambda each: (len(each), each))
            dates[key_hash] = min(key["made"], dates.get(key_hash, key["made"]))

    keys: dict[str, Key] = {}
    for key_hash in sorted(names, key=lambda each: (dates[each], each)):
        name = names[key_hash]
        keys[second_name(name, key_hash) if name in keys else name] = {"hash": key_hash, "made": dates[key_hash]}
    return {"keys": keys, "revoked": revoked}
