"""Guests in a known state, made once and then booted in a second."""

from pathlib import Path

import yaml

from gpubox.recipes import llama_cpp
from tests import released
from tests.e2e.box import KEPT_KEY, Box
from tests.lab import llama
from tests.lab.guest import layers
from tests.lab.system import CHECKOUT, cached
from tests.lab.world import REVISION

RUNBOOK = Path(__file__).with_name("runbook.sh")
PRODUCT = [CHECKOUT / "src", CHECKOUT / "templates"]
RELEASED_KEY = "the old key"
KEY = "k3y of the box"
OLD_VARIABLE = {"serve.environment.tenant": "hush-hush"}
OLD_SECOND = {"instance": "second", "serve.port": 9000, "serve.extra_args": "--model-id two"}


def snapshot(lab, name, inputs, prepare, over=(), files=None):
    """The layers of a guest after `prepare`, the topmost first."""

    def make(folder):
        guest = lab.guest(over=over, files=files)
        try:
            prepare(box := Box(guest, folder))
            if key := box.key:
                box.put(KEPT_KEY, f"{key}\n")
            guest.run("rm -rf /var/log/journal/* /var/cache/apt/archives/*.deb")
            guest.cut_power()
            (guest.folder / "upper").rename(folder / "upper")
        finally:
            guest.destroy()
            lab.world.reset()

    below = [layer.parent.name for layer in (*over, *layers("trixie"))]
    return [cached(name, [*below, *inputs], make) / "upper", *over]


def stand_ins(lab):
    return [lab.world.github.name, lab.world.nvidia.name, Path(__file__)]


def provisioned(lab):
    return snapshot(lab, "provisioned", [*stand_ins(lab), *PRODUCT], lambda box: box.inv("provision"))


def host_code(lab):
    """{path: content} of the compiled code that gpubox's first job leaves. Compiling it takes a guest two seconds."""
    top = provisioned(lab)[0]
    return {str(path.relative_to(top)): path.read_bytes() for path in top.glob("var/lib/gpubox/code/*.pyz")}


def with_toolkit(lab):
    """Every step before the model is done."""
    steps = "tools,cuda,libs,cutlass"
    return snapshot(lab, "with-toolkit", [*stand_ins(lab), *PRODUCT], lambda box: box.inv("provision", "--only", steps))


def keyed(lab):
    """Provisioned with a key, and with two earlier releases: one for a context of 2048 and one for 4096."""

    def prepare(box):
        for context in (2048, 4096, 8192):
            box.inv("provision", settings={"serve.max_context": context}, env={"GPUBOX_API_KEY": KEY})

    return snapshot(lab, "keyed", [], prepare, provisioned(lab))


def opened(lab):
    """Its owner has asked for no key."""
    settings = {"serve.auth": "none"}
    return snapshot(lab, "opened", [*stand_ins(lab), *PRODUCT], lambda box: box.inv("provision", settings=settings))


def hand_built(lab):
    script = f"REVISION={REVISION}\n{RUNBOOK.read_text()}"
    return snapshot(lab, "hand-built", [*stand_ins(lab), script], lambda box: box.run(script, "ocadmin"))


def as_released(box):
    """The first release's command, with the box's inventory cut down to the recipes that it knows."""
    inventory = yaml.safe_load(box.inventory.read_text())
    del inventory["hosts"]["lab-llama"]
    box.inventory.write_text(yaml.safe_dump(inventory))
    return released.program(box.folder)


def of_the_release(lab):
    """As the first release leaves a box: both of its recipes, a key, and NInfer with two earlier releases."""

    def prepare(box):
        options = {"program": as_released(box), "env": {"GPUBOX_API_KEY": RELEASED_KEY}}
        for context in (2048, 4096, 8192):
            box.inv("provision", settings={"serve.max_context": context}, **options)
        box.guest.add_iluvatar()
        box.inv("provision", host="lab-ocr", **options)

    return snapshot(lab, "released", [*stand_ins(lab), released.COMMIT], prepare)


def of_the_second_release(lab):
    """NInfer with a key, a variable and an earlier release, and a second instance that was left open."""

    def prepare(box):
        program = released.program(box.folder, released.SECOND)
        for context in (4096, 8192):
            settings = {**OLD_VARIABLE, "serve.max_context": context}
            box.inv("provision", settings=settings, program=program, env={"GPUBOX_API_KEY": RELEASED_KEY})
            box.inv("provision", settings={**OLD_SECOND, "serve.max_context": context}, program=program)

    return snapshot(lab, "released-2", [*stand_ins(lab), released.SECOND], prepare)


def llama_built(lab):
    """The build takes minutes, so it is done again only for another source or other flags."""

    def prepare(box):
        box.start("provision", "--only", "tools,source,configure,build", host="lab-llama").wait(seconds=5000)

    lab.world.add_llama()
    return snapshot(lab, "llama-built", [llama.source().name, llama_cpp.DEFINES, llama.QUICK_BUILD], prepare)


def llama_serving(lab):
    over = llama_built(lab)
    inputs = [*PRODUCT, *(str(blob.path) for blob in lab.world.gguf.values())]
    return snapshot(lab, "llama-serving", inputs, lambda box: box.inv("provision", host="lab-llama"), over)
