"""Each step's plan(), as a table: facts in, plan out.

A row has the facts that differ from those of a finished step, what the plan says, and its job or None.
"""

from dataclasses import replace

import msgspec
import pytest

from gpubox.api import File, Shell
from gpubox.onhost.artifacts import venv
from gpubox.onhost.server import records
from gpubox.registry import RECIPES
from gpubox.remote.calls import call
from gpubox.settings.secrets import Secrets
from gpubox.step import Context, Job, Plan, Requirements

CLONE, COMMIT = "/home/me/NInfer-V100-Duo", "c" * 40
NEIGHBOUR = {"name": "other", "port": 9000, "log": "/other.log", "uses": [CLONE], "is_present": True}
HASWELL = "sse4_2 avx f16c avx2 bmi2 fma".split()
MACHINE = {"cpu_flags": HASWELL, "base": "ubuntu 24.04"}
PENDING = Plan("", Job(call(venv.versions, "")))


class Bench:
    """One step of a recipe, after earlier ones that are done."""

    def __init__(self, name, recipe="ninfer", **settings):
        made = msgspec.convert({"recipe": recipe, **settings}, RECIPES[recipe])
        self.host = made.host_of("me", "me", "/home/me", Secrets())
        steps = {step.name: step for step in made.steps(self.host)}
        self.step = steps[name]
        self.earlier = {each: Plan("", path=step.result, identity=COMMIT) for each, step in steps.items()}

    def context(self, earlier=None, machine=None, **options):
        return Context(self.host, MACHINE | (machine or {}), self.earlier | (earlier or {}), **options)

    def plan(self, facts, **options):
        return self.step.plan(facts, self.context(**options))


def check(plan, said, job):
    """`said` is in the plan's detail if nothing is fatal, and otherwise in what is."""
    fatal = [f"refused: {finding.message}" for finding in plan.findings if finding.fatal]
    assert said in (" ".join(fatal) or plan.detail) and said.startswith("refused") == bool(fatal)
    assert (plan.job and plan.job.call.name.partition(".")[2]) == job


def requirements_of(plan):
    return plan.job.requires if plan.job else Requirements()


def gpu(index, name="V100", memory=16384, capability="7.0", used=0):
    return {"index": index, "name": name, "memory": memory, "used": used, "capability": capability, "driver": "580.1"}


def pci(*devices, driver=""):
    return [{"device": device, "driver": driver} for device in devices]


OPEN = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.178.04"
NOUVEAU = {"gpus": [], "cards": pci("0x1db1", "0x1db1", driver="nouveau"), "installed": True}
NVIDIA = {
    "cards": pci("0x1db1", "0x1db1"),
    "code": 0,
    "text": "",
    "gpus": [gpu(0), gpu(1)],
    "serving": False,
    "others": [],
    "has_strangers": False,
    "module": "",
    "linked": True,
    "installed": False,
    "installed_this_boot": False,
    "module_is_stale": False,
    "packages": [],
    "lacks_module": False,
    "rejects_dkms": False,
    "lacking_components": [],
    "module_packages": [],
    "by_installer": False,
}
NO_MODULE = {"gpus": [], "installed": True, "lacks_module": True}


@pytest.mark.parametrize(
    "recipe, facts, said, job",
    [
        ("ninfer", {}, "2 x V100, driver 580.1", None),
        ("ninfer", {"gpus": []}, "install the proprietary 580", "driver:install"),
        ("ninfer", {"gpus": [], "installed_this_boot": True}, "needs a reboot", None),
        ("ninfer", {**NOUVEAU, "installed_this_boot": True, "module": "NVRM version"}, "needs a reboot", None),
        ("ninfer", {"gpus": [], "installed": True}, "refused: a driver is installed, but reaches no card", None),
        ("ninfer", NO_MODULE | {"module_packages": ["linux-headers-6"]}, "install linux-headers", "driver:add_module"),
        ("ninfer", NO_MODULE, "refused: the driver has no module for the running kernel", None),
        ("ninfer", NO_MODULE | {"installed": False, "module_packages": ["a"]}, "proprietary 580", "driver:install"),
        ("ninfer", {"gpus": [gpu(0), gpu(1, used=9000)]}, "refused: GPU 1 (V100) has 9000", None),
        ("llama-cpp", {"gpus": [], "cards": pci("0x2b85")}, "install the open 580", "driver:install"),
        ("llama-cpp", {"gpus": [], "cards": pci("0x2684")}, "install the proprietary 580", "driver:install"),
        ("llama-cpp", {"gpus": [], "cards": pci("0x2b85", "0x1db1")}, "refused: Volta needs", "driver:install"),
        ("llama-cpp", {"gpus": [], "cards": []}, "refused: the host has no NVIDIA card", None),
        ("ninfer", {"gpus": [], "cards": [], "installed": True}, "refused: serve.devices is [0, 1], and the", None),
        ("ninfer", {"gpus": [gpu(0)]}, "refused: serve.devices is [0, 1], and the driver reaches 1 of the 2", None),
        ("ninfer", {"text": "1, V100, [Unknown Error], 7"}, "refused: GPU 1 answers with [Unknown Error]", None),
        ("ninfer", {"text": "0, V100, 16384, [GPU requires reset]"}, "refused: GPU 0 answers with [GPU req", None),
        ("ninfer", {"text": "2, GT 1030, ERR!, 7"}, "2 x V100", None),
        ("llama-cpp", {"text": "2, V100, ERR!, 7"}, "refused: GPU 2 answers with ERR!", None),
        ("ninfer", {"text": "0, V100, [N/A], [Insufficient Permissions], [Not Supported]"}, "2 x V100", None),
        ("ninfer", {"module": OPEN}, "refused: the driver is the open kernel module", None),
        ("ninfer", {"module": OPEN, "gpus": [], "code": 127}, "install the proprietary", "driver:install"),
        ("ninfer", {"module": OPEN, "installed_this_boot": True, "module_is_stale": True}, "needs a reboot", None),
    ],
)
def test_nvidia_driver(recipe, facts, said, job):
    check(Bench("driver", recipe).plan(NVIDIA | facts), said, job)


@pytest.mark.parametrize(
    "gpus, devices, architectures",
    [
        ([gpu(0, "GT 1030", 2048, "6.1"), gpu(1), gpu(2)], "1 2", "70 70"),
        ([gpu(0, "A10", 23028, "8.6"), gpu(1, "A10", 24564, "8.6"), gpu(2, "RTX 4090", 24000, "8.9")], "0 1", "86 86"),
        ([gpu(0, "2080 Ti", 11264, "7.5"), gpu(1, "2080 Ti", 22528, "7.5")], "1", "75"),
        ([gpu(0, "RTX 5090", 32607, "12.0")], "0", "120"),
    ],
)
def test_the_cards_like_the_largest_are_chosen(gpus, devices, architectures):
    values = Bench("driver", "llama-cpp").plan(NVIDIA | {"gpus": gpus}).values
    assert (values["devices"], values["architectures"]) == (devices, architectures)


@pytest.mark.parametrize(
    "facts, said",
    [
        ({}, "SDK in /sdk"),
        ({"sdk": ""}, "refused: the CoreX SDK is not in"),
        ({"gpus": []}, "refused: ixsmi reaches no"),
    ],
)
def test_corex_driver(facts, said):
    check(Bench("driver", "paddleocr-vl").plan(NVIDIA | {"sdk": "/sdk"} | facts), said, None)


@pytest.mark.parametrize(
    "facts, said, job",
    [
        (([], {"libavformat": "60.16"}), "7 packages", None),
        ((["ffmpeg"], {}), "install ffmpeg", "apt:install"),
        (([], {"libcurl": "7.9"}), "refused: libcurl is 7.9, and must be 7.85", None),
    ],
)
def test_packages(facts, said, job):
    check(Bench("libs").plan(facts), said, job)


def proof(architecture, compiler="", flags=()):
    return {"architecture": architecture, "compiler": compiler, "flags": [*flags]}


CUDA = {"missing": [], "is_unpackaged": False, "guarded": True, "proofs": [proof(70)], "older_compiler": ""}
BY_RUN_FILE = {"missing": ["cuda-keyring", "cuda-toolkit-12-8"], "is_unpackaged": True, "guarded": False}


@pytest.mark.parametrize(
    "facts, said, job, requires",
    [
        ({}, "nvcc 12.8 builds for sm_70", None, Requirements()),
        (
            {"missing": ["cuda-toolkit-12-8"]},
            "install cuda-",
            "cuda:ensure",
            Requirements(12_200_000_000, known_system=True),
        ),
        ({"proofs": []}, "check that nvcc", "cuda:ensure", Requirements()),
        (BY_RUN_FILE, "nvcc 12.8 builds for sm_70", None, Requirements()),
        (BY_RUN_FILE | {"proofs": []}, "check that nvcc", "nvcc:prove", Requirements()),
        ({"guarded": False}, "guard the driver", "cuda:ensure", Requirements()),
    ],
)
def test_cuda(facts, said, job, requires):
    bench = Bench("cuda")
    check(plan := bench.plan(CUDA | facts), said, job)
    assert requirements_of(plan) == requires


def nvcc(version, checked=(), whole=True, builds=(70, 90, 120)):
    path = f"/usr/local/cuda-{version}/bin/nvcc"
    found = {"nvcc": path, "version": version, "architectures": [*builds], "has_headers": whole, "older_compiler": ""}
    return found | {"proofs": [proof(architecture) for architecture in checked]}


@pytest.mark.parametrize(
    "found, cards, settings, said, job",
    [
        ([nvcc("13.0", [90])], "90 580", {}, "nvcc 13.0 builds for sm_90", None),
        ([nvcc("12.4", [90]), nvcc("13.0")], "90 580", {}, "nvcc 12.4 builds", None),
        ([nvcc("12.4"), nvcc("13.0"), nvcc("13.2")], "90 580", {}, "check that /usr/local/cuda-13.0/", "nvcc:prove"),
        ([nvcc("13.0", [90])], "90 570", {}, "install cuda-toolkit-12-8", "cuda:ensure"),
        ([nvcc("13.0", builds=[90])], "70 580", {}, "install cuda-toolkit-12-8", "cuda:ensure"),
        ([nvcc("12.8", [70], whole=False)], "70 580", {"minimal": True}, "nvml-dev-12-8 libcublas-dev", "cuda:ensure"),
        ([nvcc("13.0", [90])], "90 580", {"version": "12.6"}, "install cuda-toolkit-12-6", "cuda:ensure"),
        ([], "103 580", {}, "install cuda-toolkit-12-9", "cuda:ensure"),
        ([], "120 580", {"version": "12.4"}, "refused: CUDA 12.4 does not know sm_120", "cuda:ensure"),
        (
            [nvcc("12.8")],
            "130 620",
            {},
            "refused: /usr/local/cuda-12.8/bin/nvcc cannot build for sm_130",
            "cuda:ensure",
        ),
        ([nvcc("12.8", [90])], " 580", {"architecture": 90}, "nvcc 12.8 builds for sm_90", None),
        ([nvcc("12.8")], " 580", {}, "refused: the driver does not say", "cuda:ensure"),
    ],
)
def test_toolkit(found, cards, settings, said, job):
    architectures, branch = cards.split(" ")
    driver = Plan("", values={"architectures": architectures, "branch": branch, "likely_architecture": "86"})
    check(Bench("cuda", "llama-cpp", cuda=settings).plan(found, earlier={"driver": driver}), said, job)


@pytest.mark.parametrize(
    "present, verified, force, said, job",
    [
        (True, True, False, "cutlass-4.4.2", None),
        (True, True, True, "check ", "archive:ensure"),
        (True, False, False, "check ", "archive:ensure"),
        (False, False, False, "download and unpack", "archive:ensure"),
    ],
)
def test_archive(present, verified, force, said, job):
    check(plan := Bench("cutlass").plan({"present": present, "verified": verified}, force=force), said, job)
    assert plan.present == (present and bool(job))


ARTIFACT = {"content": "abc", "path": "/m/x", "since": 0, "files": {"/m/x": {"size": 10**9, "hash": "0" * 64}}}
MODEL = {"path": "/m/x", "verified": True, "size": 10**9, "lacking": 0, "artifact": ARTIFACT, "ours": []}
UNRESOLVED = {"verified": False, "size": None, "artifact": ARTIFACT | {"content": ""}}
GGUF = {"recipe": "llama-cpp", "model": {"repo": "a/b", "quant": "Q8_0"}}


@pytest.mark.parametrize(
    "settings, facts, said, job, owns",
    [
        ({}, {}, "x, 1.0 GB, verified", None, {"/m/x"}),
        ({}, {"verified": False}, "verify x", "model:ensure", {"/m/x"}),
        ({}, {"verified": False, "lacking": 5 * 10**8}, "download 500.0 MB of x", "model:ensure", {"/m/x"}),
        (GGUF, {"ours": ["/m/old"]}, "x, 1.0 GB, verified", None, {"/m/x", "/m/old"}),
        (GGUF, UNRESOLVED, "download Q8_0 of a/b", "model:ensure", set()),
        ({"recipe": "llama-cpp"}, UNRESOLVED, "no model is named", None, set()),
    ],
)
def test_hub_model(settings, facts, said, job, owns):
    bench = Bench("model", **settings)
    check(plan := bench.plan(MODEL | facts), said, job)
    assert set(plan.owns) == owns and requirements_of(plan).disk == facts.get("lacking", 0)


@pytest.mark.parametrize("troubles, said", [([], "/m/x, 1.0 GB, yours"), (["it is gone"], "refused: it is gone")])
def test_own_model(troubles, said):
    plan = Bench("model", "llama-cpp", model={"path": "/m/x"}).plan(
        {"artifact": ARTIFACT, "problems": troubles, "downloaded": []}
    )
    check(plan, said, None)
    assert not plan.owns


URL = "https://github.com/plus1998/NInfer-V100-Duo.git"
AT_V1 = {"url": URL, "ref": "v1", "commit": COMMIT}
GIT = {
    "commit": COMMIT,
    "edits": "",
    "occupied": True,
    "resolved": "",
    "full_id": "",
    "origin": URL,
    "fetched": AT_V1,
    "exposed": False,
    "fetched_here": True,
}
SHARED = {"neighbours": [NEIGHBOUR]}


@pytest.mark.parametrize(
    "ref, facts, options, said, job",
    [
        ("v1", {}, SHARED, "at cccccccccccc", None),
        ("HEAD", {"edits": "e"}, SHARED, "with local edits", None),
        ("v2", {"resolved": COMMIT}, {}, "at cccccccccccc", None),
        ("v2", {}, {}, "fetch v2", "git:ensure"),
        ("v1", {"commit": "d" * 40}, {}, "fetch v1", "git:ensure"),
        ("v1", {"fetched": AT_V1 | {"url": "other"}}, {}, "fetch v1", "git:ensure"),
        ("v2", {}, SHARED, "refused: the instance other uses", "git:ensure"),
        ("v2", {}, SHARED | {"force": True}, "fetch v2", "git:ensure"),
        ("HEAD", {"fetched_here": False}, SHARED, "refused: the instance other uses", None),
        ("v1", {"commit": "", "occupied": False}, {}, f"clone {URL}", "git:ensure"),
        ("v1", {"commit": "", "origin": ""}, {}, "clone again", "git:ensure"),
        ("v1", {"commit": "", "origin": "other", "fetched": {}}, {}, f"refused: {CLONE} is there", "git:ensure"),
    ],
)
def test_clone(ref, facts, options, said, job):
    check(Bench("source", source={"ref": ref}).plan(GIT | facts, **options), said, job)


FOR_90 = {"CMAKE_CUDA_COMPILER": "/nvcc", "CMAKE_CUDA_ARCHITECTURES": "90-real"}
FOR_70 = FOR_90 | {"CMAKE_CUDA_ARCHITECTURES": "70-real"}
CARDS = {"earlier": {"cuda": Plan("", values=FOR_90), "configure": Plan("", values=FOR_90)}}


@pytest.mark.parametrize(
    "recipe, differences, cached, options, said, job",
    [
        ("ninfer", [], {}, SHARED, "build-v100-duo", None),
        ("ninfer", ["build.ninja"], {}, SHARED, "run CMake", "cmake:configure"),
        ("ninfer", ["X"], {}, {}, "run CMake for X", "cmake:configure"),
        (
            "ninfer",
            ["X"],
            {},
            SHARED,
            f"refused: the instance other uses {CLONE} too, with other build flags (X)",
            "cmake:configure",
        ),
        ("ninfer", [], {"DROPPED": ""}, {}, "run CMake for DROPPED", "cmake:configure"),
        ("llama-cpp", [], FOR_90, CARDS, "build-gpubox", None),
        ("llama-cpp", [], FOR_90, SHARED | {"earlier": {"cuda": PENDING}}, "run CMake", "cmake:configure"),
        ("llama-cpp", [], FOR_70, CARDS, "run CMake for CMAKE_CUDA_ARCHITECTURES", "cmake:configure"),
    ],
)
def test_configure(recipe, differences, cached, options, said, job):
    check(Bench("configure", recipe).plan({"differences": differences, "chosen": cached}, **options), said, job)


NO_COMPRESSION = {"GGML_CUDA_COMPRESSION_MODE": "none"}


@pytest.mark.parametrize(
    "cpu_flags, toolkit, own, defines",
    [
        (HASWELL, "12.8 580", {}, {}),
        (HASWELL[:3], "12.8 550", {}, {"GGML_AVX2": "OFF", "GGML_BMI2": "OFF", "GGML_FMA": "OFF"}),
        (HASWELL[:5], "12.8 550", {"GGML_FMA": "ON"}, {}),
        (HASWELL, "12.8 535", {}, NO_COMPRESSION),
        (HASWELL, "12.10 545", {}, NO_COMPRESSION),
        (HASWELL, "12.4 535", {}, {}),
    ],
)
def test_llama_cpp_is_built_for_the_processor_and_the_driver(cpu_flags, toolkit, own, defines):
    version, branch = toolkit.split()
    earlier = {"cuda": Plan("", values={"version": version, "branch": branch})}
    bench = Bench("configure", "llama-cpp", build={"defines": own})
    plan = bench.plan({"differences": [], "chosen": {}}, earlier=earlier, machine={"cpu_flags": cpu_flags})
    assert plan.values == defines and bool(plan.job) == bool(defines)


@pytest.mark.parametrize(
    "recipe, facts, options, job, identity",
    [
        ("ninfer", {}, {}, None, "in"),
        ("ninfer", {}, {"force": True}, "shared_build:ensure", "in"),
        ("ninfer", {"stamped": False}, {}, "shared_build:ensure", "in"),
        ("ninfer", {"stamped": False, "clean": True}, {}, None, "in"),
        ("ninfer", {"stamped": False, "clean": True}, {"earlier": {"configure": PENDING}}, "shared_build:ensure", "in"),
        ("ninfer", {}, {"earlier": {"source": PENDING}}, "shared_build:ensure", ""),
        ("llama-cpp", {"chosen": FOR_90}, CARDS, None, "in"),
        ("llama-cpp", {"chosen": FOR_70}, CARDS, "shared_build:ensure", ""),
    ],
)
def test_build(recipe, facts, options, job, identity):
    plan = Bench("build", recipe).plan(
        {"chosen": {}, "stamped": True, "clean": False, "inputs": "in"} | facts, **options
    )
    check(plan, "build " if job else " current", job)
    assert plan.identity == identity


PINNED = {"paddlepaddle_iluvatar": "3.4.0.dev20260326", "fastdeploy_iluvatar_gpu": "2.5.0.dev0+local"}
THEIRS = {"interpreter": "/py"}


@pytest.mark.parametrize(
    "python, facts, said, job",
    [
        ({}, PINNED, "paddlepaddle-iluvatar 3.4.0", None),
        ({}, None, "install paddlepaddle", "venv:ensure"),
        ({}, PINNED | {"fastdeploy_iluvatar_gpu": "2.4"}, "install paddlepaddle", "venv:ensure"),
        (THEIRS, PINNED, "/py has", None),
        (THEIRS, {}, "refused: /py lacks", None),
        (THEIRS, None, "refused: /py does not run", None),
    ],
)
def test_python_packages(python, facts, said, job):
    check(Bench("packages", "paddleocr-vl", python=python).plan(facts), said, job)


def serving(closed=True, **settings):
    """The facts of a host that runs what these settings want."""
    bench = Bench("service", **settings)
    release = bench.step.builder(closed).release(
        bench.context({"model": replace(bench.earlier["model"], artifact=ARTIFACT)})
    )
    placement = records.placement_of(bench.step.server, release, closed)
    members = {"ninfer": {"frontend": bench.step.frontend, "models": [], "tasks": ["chat"]}} if closed else {}
    process = {
        "command": release["command"],
        "port": 8080,
        "model": "",
        "executable": "",
        "started": 5,
        "frozen": False,
        "reported": {},
        "numbering": None,
        "keyed": False,
        "variables_match": True,
        "dying": "",
        "release": release,
    }
    return {
        "unit": records.unit_text(bench.step.server, release, closed),
        "unreadable": False,
        "foreign": "",
        "launch": release,
        "shows_engine": True,
        "unit_command": [],
        "unmanaged": [],
        "secrets": {},
        "release": release,
        "auth": "gateway" if closed else "none",
        "recorded": {"auth": "key" if closed else "none", "port": placement.host_port},
        "key_lost": False,
        "exposed": False,
        "intact": True,
        "rejected": [],
        "support": bench.step.support_files(bench.host),
        "missing_files": [],
        "enabled": True,
        "state": "",
        "restarts": 0,
        "on_trial": False,
        "kept": 1,
        "watch": bench.step.watch(bench.context(), release),
        "watchdog_damage": [],
        "alerts": {"present": False, "digest": "", "lost": False},
        "gateway": {"state": {"backends": members}, "present": closed, "key_store": {"keys": {}, "revoked": {}}},
        "port_owners": [],
        "process": process | {"network": placement.network, "closed": closed},
    }


NOW, MOVED = serving(), serving(serve={"port": 9090})
OPEN_BOX = serving(closed=False)
CUTOVER = "cutover:install"
ORDER, VISIBLE = "CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES"


@pytest.mark.parametrize(
    "facts, options, said, job",
    [
        ({}, {}, "is running", None),
        ({"process": None, "unit": "", "release": None}, {}, "install and start", CUTOVER),
        ({"process": None}, {}, "start the service", CUTOVER),
        (
            {},
            {"earlier": {"build": Plan("", path="/x/ninfer-serve", identity="new")}},
            "restart for a new program",
            CUTOVER,
        ),
        ({}, {"earlier": {"model": Plan("", path="/other.ninfer")}}, "restart for another model", CUTOVER),
        (
            {},
            {"earlier": {"model": Plan("", path=NOW["launch"]["command"][1], artifact=ARTIFACT | {"content": "new"})}},
            "restart for another model",
            CUTOVER,
        ),
        (MOVED, {}, "restart for new flags", CUTOVER),
        (serving(serve={"log": "/log"}), {}, "restart for another log", CUTOVER),
        ({"process": NOW["process"] | {"dying": "code=service_unavailable"}}, {}, "restart for a dead engine", CUTOVER),
        ({"process": NOW["process"] | {"dying": "[req 1] error cuda"}}, {}, "is running", None),
        ({"on_trial": True}, {}, "an unfinished cutover", CUTOVER),
        ({"release": None}, {}, "update the unit, with no restart", CUTOVER),
        ({"intact": False}, {}, "put back the release's program", CUTOVER),
        ({"missing_files": ["/a"]}, {}, "write /a", CUTOVER),
        ({"enabled": False}, {}, "enable the service", CUTOVER),
        (MOVED | {"release": None}, {}, "refused: the unit was written or edited by hand", CUTOVER),
        (MOVED | {"release": None}, {"force": True}, "restart for new flags", CUTOVER),
        (
            {"release": None, "unit_command": ["x", "-y"]},
            {},
            "refused: the unit has been edited by hand since",
            CUTOVER,
        ),
        (
            {"release": None, "launch": NOW["launch"] | {"user": ""}},
            {},
            "refused: the hand-built server runs as root",
            CUTOVER,
        ),
        ({"release": None, "auth": "unknown"}, {"force": True}, "refused: the hand-built server is down", CUTOVER),
        ({"unmanaged": ["a@b.service"]}, {"force": True}, "refused: ninfer-serve runs here already, as a@b", None),
        (MOVED | {"rejected": [COMMIT]}, {}, "refused: this run would put back", CUTOVER),
        (OPEN_BOX | {"port_owners": [(8080, "nginx")]}, {"force": True}, "refused: port 8080 is held by nginx", None),
        (
            OPEN_BOX,
            {"neighbours": [NEIGHBOUR | {"port": 8080}]},
            "refused: port 8080 is held by the instance other",
            None,
        ),
        ({"foreign": "/usr/sbin/sshd", "release": None}, {"force": True}, "refused: ninfer.service runs another", None),
    ],
)
def test_service(facts, options, said, job):
    bench = Bench("service")
    check(bench.plan(NOW | facts, **options), said, job)
    adoption = bench.step.adoption(NOW | facts, bench.context(**options))
    assert bool(adoption) == (bool(job) and facts.get("release", True) is None and facts.get("unit") != "")


def test_a_secret_that_the_recipe_itself_sets_stays_out_of_the_unit(monkeypatch):
    bench = Bench("service")
    monkeypatch.setattr(bench.step.engine, "environment", lambda: {"HF_TOKEN": "hunter2"})
    change = bench.plan(NOW).job.call.args[1]
    assert change["variables"] == {"HF_TOKEN": "hunter2"} and "hunter2" not in str(change["release"])


UNASKED = OPEN_BOX | {"auth": "left open", "recorded": {"auth": "", "port": 0}}
ENGINE_KEY = UNASKED | {"auth": "engine"}
OWN_PORT = serving(gateway={"port": 8443})
HASHES = {"gateway": {"keys": {"alice": "0" * 64}}}


def auth(value):
    return {"serve": {"auth": value}}


@pytest.mark.parametrize(
    "facts, settings, said, closed",
    [
        (UNASKED | {"auth": "new", "process": None, "unit": "", "release": None}, {}, "install and start", True),
        (OPEN_BOX, {}, "is running", None),
        (OPEN_BOX, auth("key"), "restart for a move behind the gateway", True),
        (OPEN_BOX, HASHES, "restart for a move behind the gateway", True),
        (OPEN_BOX, {"serve": {"network": "host"}}, "is running", None),
        (UNASKED, {}, "refused: an earlier gpubox left this server open", False),
        (UNASKED, auth("none"), "record whether it needs a key", False),
        (UNASKED, auth("key"), "restart for a move behind the gateway", True),
        (ENGINE_KEY, {}, "restart for a move behind the gateway", True),
        (ENGINE_KEY, auth("none"), "restart for an end to its key", False),
        (ENGINE_KEY | {"key_lost": True}, {}, "refused: the server has had an API key", True),
        (NOW, auth("none"), "restart for an end to its key", False),
        (NOW, {"serve": {"network": "host"}}, "restart for another network", True),
        (serving(serve={"network": "host"}), {"serve": {"network": "host"}}, "is running", None),
        (serving(serve={"host": "gpu1.lan"}), {"serve": {"host": "gpu1.lan"}}, "is running", None),
        (OWN_PORT, {}, "refused: the server is behind a gateway with a port of its own", None),
        (OWN_PORT, auth("none") | {"gateway": {"port": 8443}}, "is running", None),
    ],
)
def test_who_needs_a_key(facts, settings, said, closed):
    check(plan := Bench("service", **settings).plan(facts), said, None if closed is None else CUTOVER)
    assert closed is None or bool(plan.job.call.args[1]["frontend"]) == closed


@pytest.mark.parametrize(
    "order, held, serve, keep",
    [
        ([1, 2, 0], [], {}, {"devices": [1, 2]}),
        ([1, 2, 0], [0, 1], {}, None),  # what is seen beats the guess
        ([0, 1, 2], [0, 2], {}, {"devices": [0, 2]}),
        ([1, 0], [], {}, None),
        ([0, 1, 2], [], {}, None),
        ([1, 2, 0], [], {"environment": {VISIBLE: "GPU-a,GPU-b"}}, None),
        ([1, 2, 0], [], {"environment": {VISIBLE: "0,1"}}, {"environment": {ORDER: "FASTEST_FIRST", VISIBLE: "0,1"}}),
    ],
)
def test_numbering_by_the_bus_moves_no_running_server(order, held, serve, keep):
    facts = serving(serve=serve)
    facts["process"]["numbering"] = {"order": order, "in_use": held}
    plan = Bench("service", serve=serve).plan(facts)
    assert [finding.keep["serve"] for finding in plan.findings if finding.fatal] == ([keep] if keep else [])
    kept = Bench("service", serve=serve | (keep or {})).plan(facts)
    assert "restart for" not in kept.detail and not any(finding.fatal for finding in kept.findings)


@pytest.mark.parametrize(
    "facts, options, said, job",
    [
        ({}, {}, "m answered: Hi there", None),
        ({"confirmed": {"serve.slots": 2}}, {}, "Hi there (serve.slots 2)", None),
        ({"answer": ""}, {}, "ask for", "cutover:verify"),
        ({}, {"force": True}, "ask for", "cutover:verify"),
        ({}, {"earlier": {"service": PENDING}}, "m answered", None),
        ({}, {"earlier": {"service": PENDING}, "chosen": ["service"]}, "ask for", "cutover:verify"),
    ],
)
def test_verify(facts, options, said, job):
    check(Bench("verify").plan({"answer": "Hi\nthere", "model": "m", "confirmed": {}} | facts, **options), said, job)


@pytest.mark.parametrize(
    "step, facts, force, said, job",
    [
        (File("f", "~/x", ""), [], False, "/home/me/x", None),
        (File("f", "/x", ""), ["mode", "owner"], False, "write /x (mode, owner)", "recipe_file:ensure"),
        (Shell("s", "make\ninstall", "test -e x"), True, True, "passes: test -e x", None),
        (Shell("s", ["touch", "a b"], "false"), False, False, "run: touch 'a b'", "commands:run_script"),
    ],
)
def test_file_and_shell(step, facts, force, said, job):
    check(step.plan(facts, Bench("tools").context(force=force)), said, job)


@pytest.mark.parametrize("devices, said", [(None, "refused: the server has the cards [0, 1]"), ([0], "new flags")])
def test_a_lost_card_does_not_shrink_the_default(devices, said):
    facts = serving(**GGUF, serve={"devices": [0, 1]})
    earlier = {"driver": Plan("", values={"devices": "0"})}
    check(Bench("service", **GGUF, serve={"devices": devices}).plan(facts, earlier=earlier), said, CUTOVER)
