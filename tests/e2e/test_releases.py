"""Listing releases, going to any of them, and how many are kept."""

from tests.e2e import snapshots
from tests.lab.world import FILE


def listed(box):
    return box.inv("releases").host["releases"]


def test_any_release_can_be_gone_to(old):
    box = old
    first, second, third = listed(box)
    assert [each["changes"] for each in (first, second)] == [[], ["serve.max_context: 2048 -> 4096"]]
    assert first["date"] <= second["date"] <= third["date"] and third["model"].endswith(FILE)
    box.settings["serve.keep_releases"] = 5
    box.inv("provision", settings={"source.ref": "next"})
    *earlier, fourth = listed(box)
    assert [each["date"] for each in earlier] == [each["date"] for each in (first, second, third)]
    assert fourth["changes"] == ["program"] and fourth["running"] and fourth["commit"] != third["commit"]

    box.settings = {}
    assert "they are: " in box.inv("rollback", "--to", "nope", code=2).err
    box.inv("rollback", "--to", first["id"][:6])
    assert "2048" in box.argv and box.post() == 401
    assert box.inv("rollback", "--to", first["id"]).busy == []
    assert "no earlier release" in box.inv("rollback", code=1).err
    rows = box.plain("releases").out.splitlines()
    assert len(rows) == 5 and f"{first['id']}  running" in rows[1] and f"{fourth['id']}  rolled back" in rows[4]
    assert "rolled back from" in box.inv("provision", settings={"source.ref": "next"}, code=3).err
    box.inv("rollback", "--to", fourth["id"])
    assert box.post(key=snapshots.RELEASED_KEY) == "Hello from the next engine."

    ran = box.inv("provision", settings={"source.ref": "next", "serve.keep_releases": 2})
    assert ran.busy == ["service"] and [each["id"] for each in listed(box)] == [first["id"], fourth["id"]]
    assert set(box.run("ls /var/lib/gpubox/ninfer/releases").split()) == {first["id"], fourth["id"], "current"}
