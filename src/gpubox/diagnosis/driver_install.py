"""Preflight's rules for installing a driver from the system's own archive."""

from collections.abc import Iterator

from gpubox.diagnosis.checks import Cards, Finding, warning
from gpubox.onhost.system import gpus
from gpubox.onhost.system.distributions import Distribution
from gpubox.onhost.system.driver import DKMS_KEY
from gpubox.onhost.system.driver_pin import GUARD

USUAL_BRANCH = 580
BLACKWELL_BRANCH = 570
FIRST_BLACKWELL = 0x2900  # PCI ids rise from one generation to the next
ENROL = f"""turn Secure Boot off in the firmware. Or enrol a key, and confirm it on the host's screen as it boots:
sudo apt-get install dkms mokutil openssl
test -e {DKMS_KEY}.pub || sudo openssl req -x509 -nodes -days 36500 -subj /CN=DKMS -newkey rsa:2048 \\
  -keyout {DKMS_KEY}.key -outform DER -out {DKMS_KEY}.pub
sudo mokutil --import {DKMS_KEY}.pub && sudo reboot"""


def needs_open_modules(facts: gpus.Facts) -> bool:
    return any(int(card["device"], 16) >= FIRST_BLACKWELL for card in facts["cards"])


def branch_for(system: Distribution, setting: int | None) -> int:
    return setting or system.only_branch or USUAL_BRANCH


def why_too_old(facts: gpus.Facts, cards: Cards, system: Distribution) -> str:
    """Say why the system's own driver would not do, if it would not."""
    least = {"Blackwell": BLACKWELL_BRANCH} if needs_open_modules(facts) else {}
    if cards.minimum:
        least["this engine"] = cards.minimum.branch
    for what, branch in least.items():
        if system.only_branch and system.only_branch < branch:
            return f"{system.name} has only driver {system.only_branch}, and {what} needs {branch} or newer"
    return ""


def from_nvidia(system: Distribution) -> str:
    return (
        f"install a driver from the {system.nvidia_folder} folder of NVIDIA's repository: remove {GUARD} if it is "
        "there; install cuda-keyring; then nvidia-driver-pinning-BRANCH; then linux-headers-amd64, "
        "nvidia-kernel-open-dkms and nvidia-driver-cuda"
    )


def findings(facts: gpus.NvidiaFacts, cards: Cards, system: Distribution, branch: int) -> Iterator[Finding]:
    if reason := why_too_old(facts, cards, system):
        otherwise = f"\nor {cards.minimum.otherwise}" if cards.minimum and not needs_open_modules(facts) else ""
        yield Finding("driver", reason, from_nvidia(system) + otherwise)
    elif system.only_branch not in (None, branch):
        message = f"driver.branch is {branch}, and {system.name} has only {system.only_branch}"
        yield Finding("driver", message, "take driver.branch out")
    if facts["rejects_dkms"] and not system.family.is_signed:
        message = f"Secure Boot is on, and the kernel would refuse the module that DKMS builds on {system.name}"
        yield Finding("secure-boot", message, ENROL)
    if components := " ".join(facts["lacking_components"]):
        message = f"the driver step will add {components} to apt's sources"
        yield warning("driver", message, "a copy of each list is kept beside it")
