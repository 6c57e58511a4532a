"""A box as the first release left it."""

from tests.e2e.box import CLONE, GREETING, MODEL_PATH
from tests.e2e.snapshots import RELEASED_KEY


def test_it_goes_behind_the_gateway_keeps_its_key_and_rolls_back(old, world):
    assert old.inv("provision").busy == ["cuda", "gateway", "service", "verify"]  # cuda narrows the apt pin
    assert old.inv("provision", host="lab-ocr").busy == ["service", "verify"]
    assert world.sent() == world.sent("github.com") == 0
    world.reset()
    before = old.files(), old.show("InvocationID"), old.show("InvocationID", "paddleocr-vl")
    for env in ({}, {"GPUBOX_API_KEY": RELEASED_KEY}):
        assert old.inv("provision", env=env).busy == old.inv("provision", host="lab-ocr", env=env).busy == []
    assert (old.files(), old.show("InvocationID"), old.show("InvocationID", "paddleocr-vl")) == before
    assert world.requests == []

    second = {"instance": "second", "serve.port": 9000}
    assert "the instance ninfer uses" in old.inv("provision", settings={**second, "source.ref": "next"}, code=3).err
    old.inv("provision", settings=second)
    old.inv("uninstall", "--purge", "--yes", settings=second)
    assert old.exists(MODEL_PATH) and old.exists(CLONE) and old.inv("provision").busy == []

    for context in ("4096", "2048"):
        old.inv("rollback")
        assert context in old.argv and (old.post(), old.post(key=RELEASED_KEY)) == (401, GREETING)
    assert "rolled back" in old.inv("provision", code=3).err
