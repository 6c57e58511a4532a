"""The proof that the service answers a real request."""

from dataclasses import dataclass

from gpubox.onhost.monitor import liveness
from gpubox.onhost.releases import cutover
from gpubox.remote.calls import Call, call
from gpubox.step import Context, Host, Job, Plan, Step
from gpubox.steps.service import Service


@dataclass
class Verify(Step[liveness.Facts]):
    """Prove that the server answers a real request."""

    name: str
    service: Service

    blocked_by_dependencies = False  # it proves whatever runs, wanted or not

    def __post_init__(self) -> None:
        self.needs = [self.service]
        self.server = self.service.server

    def probe(self, host: Host) -> Call[liveness.Facts]:
        return call(liveness.inspect, self.server)

    def plan(self, facts: liveness.Facts, context: Context) -> Plan:
        restarting = self.service.name in context.chosen and not context.of(self.service).identity
        if facts["answer"] and not restarting and not context.force:
            confirmed = ", ".join(f"{setting} {value}" for setting, value in facts["confirmed"].items())
            detail = f"{facts['model']} answered: {' '.join(facts['answer'].split())[:60]}"
            return Plan(f"{detail} ({confirmed})" if confirmed else detail)
        return Plan("ask for a completion", Job(call(cutover.verify, self.service.server_for(context))))
