"""The cards and their drivers: NVIDIA's, which can be installed, and Iluvatar's, which can only be found."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpubox.diagnosis import driver_install, drivers
from gpubox.diagnosis.checks import Cards
from gpubox.onhost.system import apt, driver, gpus
from gpubox.remote.calls import Call, call
from gpubox.step import GB, Context, Host, IndexDownloads, Job, Plan, Requirements, Step


def summary(facts: gpus.Facts) -> str:
    names = [gpu["name"] for gpu in facts["gpus"]]
    return ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names)) or "no card is usable"


@dataclass
class NvidiaDriver(Step[gpus.NvidiaFacts]):
    """Install NVIDIA's driver if the cards have none."""

    name: str
    cards: Cards
    branch: int | None = None  # None for the system's usual one

    folder = "/usr"
    uses_apt = True

    def probe(self, host: Host) -> Call[gpus.NvidiaFacts]:
        return call(gpus.nvidia, host.instance)

    def plan(self, facts: gpus.NvidiaFacts, context: Context) -> Plan:
        planned = self.decide(facts, context)
        findings = [*drivers.of_nvidia(facts, self.cards, context.distribution), *planned.findings]
        return replace(planned, findings=findings, values=self.values(facts, context))

    def decide(self, facts: gpus.NvidiaFacts, context: Context) -> Plan:
        if reason := gpus.reboot_reason(facts):
            return Plan("installed; it needs a reboot", reboot=reason)
        if facts["gpus"]:
            return Plan(f"{summary(facts)}, driver {facts['gpus'][0]['driver']}")
        if drivers.is_present(facts) and facts["module_packages"]:
            return self.adding_module(facts["module_packages"], context)
        if drivers.is_present(facts) or not facts["cards"]:
            return Plan(summary(facts))
        return self.installing(facts, context)

    def installing(self, facts: gpus.NvidiaFacts, context: Context) -> Plan:
        system = context.distribution
        branch = driver_install.branch_for(system, self.branch)
        is_open = driver_install.needs_open_modules(facts)
        job = Job(
            call(driver.install, branch, context.host.network_options, is_open),
            root=True,
            stoppable=False,
            from_indexes=IndexDownloads(
                call(driver.packages, branch, is_open), apt_components=system.family.components
            ),
            requires=Requirements(disk=2 * GB, known_system=True),
        )
        findings = list(driver_install.findings(facts, self.cards, system, branch))
        return Plan(f"install the {'open' if is_open else 'proprietary'} {branch} driver", job, findings=findings)

    def adding_module(self, packages: list[str], context: Context) -> Plan:
        work = call(driver.add_module, packages, context.host.network_options)
        job = Job(work, root=True, stoppable=False, from_indexes=IndexDownloads(call(apt.missing, packages)))
        return Plan(f"install {' '.join(packages)}", job)

    def values(self, facts: gpus.NvidiaFacts, context: Context) -> dict[str, str]:
        values = {
            "sdk": "",  # nvidia-smi is on the PATH
            "likely_architecture": str(drivers.likely_architecture(facts)),
            "installer": "run file" if facts["by_installer"] else "apt",
        }
        if facts["gpus"] and not gpus.reboot_reason(facts):
            devices = self.cards.chosen(facts["gpus"])
            capabilities = [gpu["capability"] for gpu in facts["gpus"] if gpu["index"] in devices]
            values["devices"] = " ".join(map(str, devices))
            values["architectures"] = " ".join(each.replace(".", "") for each in capabilities if each[:1].isdigit())
            values["branch"] = facts["gpus"][0]["driver"].partition(".")[0]
        return values

    def devices(self, paths: Mapping[str, str]) -> list[int]:
        """Return the cards to serve from. Until the host has been probed, that is the first."""
        return list(self.cards.devices or map(int, paths.get(f"{self.name}.devices", "0").split()))


@dataclass
class CorexDriver(Step[gpus.CorexFacts]):
    """Find the CoreX SDK."""

    name: str
    cards: Cards
    folders: list[str]

    def __post_init__(self) -> None:
        self.folder = self.folders[0]

    def probe(self, host: Host) -> Call[gpus.CorexFacts]:
        return call(gpus.corex, host.instance, self.folders)

    def plan(self, facts: gpus.CorexFacts, context: Context) -> Plan:
        findings = list(drivers.of_corex(facts, self.cards, self.folders))
        sdk = facts["sdk"] or self.folder
        return Plan(f"{summary(facts)}, SDK in {facts['sdk']}", path=sdk, findings=findings, values={"sdk": sdk})

    def gpu_check(self, paths: Mapping[str, str]) -> list[str]:
        """Return a command that fails when a new process cannot reach the cards."""
        return [*gpus.ixsmi(paths[self.name]), "-L"]
