"""What each system gets, and what it is refused."""

import pytest

from gpubox.onhost.system import apt_components, apt_sources, distributions, driver
from tests.unit.test_plans import CUDA, NVIDIA, Bench, check, gpu, nvcc, pci, proof

VOLTA, ADA, BLACKWELL = ({"gpus": [], "cards": pci(device)} for device in ("0x1db1", "0x2684", "0x2b85"))


def working(capability, version, **more):
    return {"gpus": [gpu(0, capability=capability) | {"driver": version}], "cards": pci("0x2684"), **more}


@pytest.mark.parametrize(
    "release, base",
    [
        ({"ID": "ubuntu", "VERSION_ID": "26.04"}, "ubuntu 26.04"),
        ({"ID": "debian", "VERSION_ID": "12", "VERSION_CODENAME": "bookworm"}, "debian 12"),
        (
            {"ID": "linuxmint", "VERSION_ID": "22", "VERSION_CODENAME": "wilma", "UBUNTU_CODENAME": "noble"},
            "ubuntu 24.04",
        ),
        ({"ID": "linuxmint", "VERSION_ID": "7", "VERSION_CODENAME": "gigi", "DEBIAN_CODENAME": "trixie"}, "debian 13"),
        ({"ID": "pop", "VERSION_ID": "22.04", "VERSION_CODENAME": "jammy"}, "ubuntu 22.04"),
        ({"ID": "ubuntu", "VERSION_ID": "20.04", "UBUNTU_CODENAME": "focal"}, ""),
        ({"ID": "rocky", "VERSION_ID": "9.4"}, ""),
        ({}, ""),
    ],
)
def test_a_derivative_goes_by_its_base(release, base):
    assert distributions.base_of(release) == base


@pytest.mark.parametrize(
    "system, recipe, facts, settings, said",
    [
        ("ubuntu 22.04", "llama-cpp", VOLTA, {}, "install the proprietary 580"),
        ("ubuntu 26.04", "llama-cpp", BLACKWELL, {"branch": 590}, "install the open 590"),
        ("ubuntu 24.04", "llama-cpp", ADA | {"rejects_dkms": True}, {}, "install the proprietary 580"),
        ("debian 13", "llama-cpp", VOLTA, {}, "install the proprietary 550"),
        ("debian 12", "llama-cpp", VOLTA, {"branch": 535}, "install the proprietary 535"),
        ("debian 12", "llama-cpp", VOLTA, {"branch": 580}, "refused: driver.branch is 580, and debian 12 has only 535"),
        ("debian 13", "llama-cpp", BLACKWELL, {}, "refused: debian 13 has only driver 550, and Blackwell needs 570"),
        ("debian 13", "vllm", ADA, {}, "refused: debian 13 has only driver 550, and this engine needs 580"),
        ("debian 13", "llama-cpp", ADA | {"rejects_dkms": True}, {}, "refused: Secure Boot is on"),
    ],
)
def test_the_driver(system, recipe, facts, settings, said):
    plan = Bench("driver", recipe, driver=settings).plan(NVIDIA | facts, machine={"base": system})
    check(plan, said, "driver:install")


def test_nobody_is_told_to_replace_a_driver_with_one_that_the_system_lacks():
    facts = NVIDIA | working("8.9", "550.163.01", packages=["nvidia-kernel-dkms"])
    (finding,) = Bench("driver", "vllm").plan(facts, machine={"base": "debian 13"}).findings
    assert "debian13 folder of NVIDIA's repository" in finding.fix and "provision --reboot" not in finding.fix


@pytest.mark.parametrize(
    "system, cards, found, settings, said, folder",
    [
        ("ubuntu 22.04", working("7.0", "580.1"), [], {}, "install cuda-toolkit-12-8", "ubuntu2204"),
        ("ubuntu 26.04", working("8.9", "580.1"), [], {}, "install cuda-toolkit-13-3", "ubuntu2604"),
        ("ubuntu 26.04", working("7.0", "580.1"), [], {}, "refused: ubuntu 26.04 offers no toolkit", "ubuntu2604"),
        ("ubuntu 26.04", VOLTA, [], {}, "refused: ubuntu 26.04 offers no toolkit that suits", "ubuntu2604"),
        ("ubuntu 26.04", VOLTA, [nvcc("12.8")], {}, "find or install", "ubuntu2604"),
        ("ubuntu 26.04", ADA, [], {"version": "12.8"}, "refused: NVIDIA's repository for ubuntu 26.04", "ubuntu2604"),
        ("debian 12", working("7.0", "535.1"), [], {}, "install cuda-toolkit-12-8", "debian12"),
        ("debian 13", working("7.0", "550.1"), [], {"minimal": True}, "install nvidia-cuda-toolkit", None),
        ("debian 13", VOLTA, [], {}, "find or install", None),
        ("debian 13", working("8.9", "550.1", by_installer=True), [], {}, "refused: debian 13 offers no", "debian13"),
        ("debian 13", working("7.0", "580.1"), [], {}, "refused: debian 13 offers no toolkit", "debian13"),
        ("debian 13", working("12.0", "590.1"), [], {}, "install cuda-toolkit-13-3", "debian13"),
        ("debian 12", ADA, [], {"repository": "http://a/ubuntu2404/x86_64"}, "refused: cuda.repository", "ubuntu2404"),
        ("ubuntu 26.04", working("7.0", "580.1"), [], {"repository": "http://a/b/c"}, "install cuda-toolkit-12-8", "b"),
    ],
)
def test_the_toolkit(system, cards, found, settings, said, folder):
    machine = {"base": system}
    earlier = {"driver": Bench("driver", "llama-cpp").plan(NVIDIA | cards, machine=machine)}
    plan = Bench("cuda", "llama-cpp", cuda=settings).plan(found, earlier=earlier, machine=machine)
    check(plan, said, "cuda:ensure")
    repository = plan.job.from_indexes.apt_repository
    assert (repository and repository["url"].split("/")[-2]) == folder
    if made_for := distributions.of_repository(folder or ""):
        assert repository["keyring_sha256"] == made_for.keyring_sha256


@pytest.mark.parametrize(
    "system, versions, said",
    [
        ("ubuntu 22.04", {}, "refused: libavformat is 58, and must be 60"),
        ("debian 12", {"libavformat": "absent"}, "refused: libavformat is 59"),
        ("ubuntu 22.04", {"libavformat": "61.1"}, "install ffmpeg"),
        ("debian 13", {}, "install ffmpeg"),
        ("", {}, "install ffmpeg"),
    ],
)
def test_libraries_that_would_be_too_old_are_not_installed(system, versions, said):
    check(Bench("libs").plan((["ffmpeg"], versions), machine={"base": system}), said, "apt:install")


def test_cmake_calls_nvcc_in_the_way_that_worked():
    cuda = Bench("cuda").plan(CUDA | {"proofs": [proof(70, "/usr/bin/g++-14", ["-isystem", "/a b/include"])]})
    plan = Bench("configure").plan({"differences": [], "chosen": {}}, earlier={"cuda": cuda})
    assert plan.values == {"CMAKE_CUDA_HOST_COMPILER": "/usr/bin/g++-14", "CMAKE_CUDA_FLAGS": "-isystem '/a b/include'"}


@pytest.mark.parametrize(
    "package, is_driver",
    [
        ("nvidia-driver-580-server", True),
        ("nvidia-kernel-dkms", True),
        ("nvidia-kernel-open-dkms", True),
        ("nvidia-tesla-535-kernel-dkms", True),
        ("nvidia-driver-pinning-580", False),
        ("nvidia-driver-assistant", False),
        ("nvidia-driver-local-repo-ubuntu2404-580.95.05", False),
        ("nvidia-kernel-common", False),
    ],
)
def test_what_counts_as_a_driver(package, is_driver):
    assert driver.is_among([package]) == is_driver


KEY = "Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg"
# A + stands where the lacking components go.
LISTS = [
    "deb http://a/debian/ trixie main non-free-firmware+\ndeb-src http://a/debian/ trixie main\n",
    "deb [arch=amd64] https://a/debian trixie main+  # ours\r\n# deb http://a/debian trixie non-free\r\n",
    f"Types: deb deb-src\n# a remark\nURIs: http://a/debian\nSuites: stable\nComponents: main+\n{KEY}\n\n"
    "Types: deb\nURIs: http://a/debian\nSuites: trixie-backports\nComponents: main non-free\nEnabled: no\n",
    "deb http://a/debian trixie main+\n"
    "deb [signed-by=/usr/share/keyrings/other-archive-keyring.gpg] https://b/stable/debian trixie main\n"
    "deb https://c/linux/deb/ stable main\n"
    "deb cdrom:[Debian GNU/Linux 13 _Trixie_]/ trixie contrib main\n",
    "deb http://a/debian trixie main\ndeb http://a/debian trixie contrib non-free\n",
    "deb https://c/linux/deb/ stable main\n",
    "deb http://a/debian trixie main+\ndeb http://a/debian trixie-updates main+\n"
    "deb http://a/debian trixie-backports main contrib non-free\n"
    "deb http://a/debian-security trixie-security main contrib non-free\n"
    "deb https://multimedia.example trixie main non-free\ndeb https://b/debian trixie-pgdg main\n",
]


@pytest.mark.parametrize("marked", LISTS)
def test_components_are_added_only_to_the_systems_own_entries(marked):
    system = distributions.BY_NAME["debian 13"]
    text = marked.replace("+", "")
    lacking = apt_components.lacking_in([text], ["contrib", "non-free"], system)
    assert apt_components.added_to(text, lacking, system) == marked.replace("+", " contrib non-free")
    assert bool(lacking) == ("+" in marked)


@pytest.mark.parametrize(
    "system, server, folder, is_mirrored",
    [
        ("ubuntu 22.04", "cn.archive.ubuntu.com", "ubuntu/", True),
        *(("debian 13", f"{name}.debian.org", "debian", True) for name in ("deb", "ftp", "ftp.cn")),
        ("debian 12", "ftp.cn.debian.org", "debian/", True),
        *(("debian 12", f"{name}.debian.org", "debian-security", True) for name in ("deb", "security")),
        ("debian 12", "ftp.cn.debian.org", "debian-debug", False),
    ],
)
def test_one_mirror_serves_every_system(monkeypatch, system, server, folder, is_mirrored):
    monkeypatch.setattr(distributions, "current", lambda: distributions.BY_NAME[system])
    mirror = apt_sources.for_this_system("https://m/ubuntu")
    line = f"deb http://{server}/{folder} a main"
    assert apt_sources.mirrored(line, mirror) == (f"deb https://m/{folder} a main" if is_mirrored else line)


def test_so_it_does_where_the_list_names_a_file_of_mirrors(monkeypatch, tmp_path):
    monkeypatch.setattr(distributions, "current", lambda: distributions.BY_NAME["debian 13"])
    (tmp_path / "debian.list").write_text("# theirs\nhttps://ftp.cn.debian.org/debian\n")
    stanza = f"URIs: mirror+file://{tmp_path}/debian.list\n"
    assert apt_sources.mirrored(stanza, "https://m/debian") == "URIs: https://m/debian\n"
