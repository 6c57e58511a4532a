"""What gpubox calls well is well."""

import os

from tests.e2e.box import GREETING, UNIT, inside_the_lab


def test_a_cached_file_that_is_damaged_with_its_time_kept_is_fetched_again(bare, world):
    def damage():
        about = cached.stat()
        with cached.open("r+b") as file:
            file.seek(1 << 20)
            file.write(bytes(512))
        os.utime(cached, ns=(about.st_atime_ns, about.st_mtime_ns))

    cached, here = bare.folder / "cache/files" / world.model.sha256, {"program": inside_the_lab(bare)}
    bare.inv("fetch", "--only", "model", **here)
    damage()
    assert bare.inv("fetch", "--only", "model", **here).busy == ["model"] and cached.read_bytes() == world.model.read()
    damage()
    bare.inv("tools")
    assert "lacks" in bare.inv("model", "--offline", code=3).err
    assert "is damaged, and is fetched again" in bare.inv("model", "--via", "controller", **here).err
    assert bare.sha256() == world.model.sha256 and list(cached.parent.iterdir()) == [cached]


def test_a_unit_that_the_default_target_wants_is_enabled(hand_built):
    hand_built.run(f"systemctl disable ninfer; sed -i s/multi-user.target/default.target/ {UNIT}")
    assert not hand_built.inv("status").host["status"]["enabled"]
    hand_built.run("systemctl enable ninfer")
    assert hand_built.inv("status").host["status"]["enabled"]


def test_a_prompt_has_as_many_tokens_as_the_real_engine_counts(served):
    context = {"serve.max_context": 256}
    served.llama("provision", settings=context)
    figures = served.llama("bench", "--prompt-tokens", "247", "--output-tokens", "8", settings=context).host["bench"]
    assert {(each["prompt_tokens"], each["output_tokens"]) for each in figures["samples"]} == {(247, 8)}


def test_noise_fails_a_change_unless_the_model_is_for_tests(box):
    noise = {"serve.environment.LAB_ANSWER": "GGGGGGGG"}
    said = box.inv("provision", settings=noise, code=1).err
    assert "one token over and over" in said and "--skip-check answer" in said and box.post() == GREETING
    box.inv("provision", "--skip-check", "answer", settings=noise)
    box.inv("restart")
    assert box.inv("provision", settings=noise).busy == [] and box.post() == "GGGGGGGG"

    box.inv("rollback")
    box.put(f"{UNIT}.d/noise.conf", "[Service]\nEnvironment=LAB_ANSWER=????\n")
    assert "has no words" in box.inv("restart", code=1).err
    assert "has no words" in box.plain("status", "--check", code=1).out + box.plain("doctor", code=1).out
    box.inv("verify", code=1)
