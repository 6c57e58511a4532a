"""A file with a given text, mode and owner."""

from dataclasses import dataclass

from gpubox.onhost.system import recipe_file
from gpubox.remote.calls import Call, call
from gpubox.step import Context, Host, Job, Needs, Plan, Step


@dataclass
class File(Step[list[str]]):
    """Write a file."""

    name: str
    path: str
    text: str
    mode: int = 0o644
    owner: str = ""  # USER or USER:GROUP. By default the SSH user under their home, and root elsewhere
    needs: Needs = ()

    def __post_init__(self) -> None:
        if not self.path.startswith(("/", "~/")):
            raise ValueError(f"a file's path starts with / or ~/, and {self.path!r} does not")
        if not (isinstance(self.mode, int) and 0 <= self.mode <= 0o777):
            raise ValueError(f"a file's mode is an octal number such as 0o644, not {self.mode!r}")

    def wanted(self, host: Host) -> recipe_file.Wanted:
        path = host.path(self.path)
        owner = self.owner or (host.user if path.startswith(f"{host.home}/") else "root")
        return {"path": path, "text": self.text, "mode": self.mode, "owner": owner}

    def probe(self, host: Host) -> Call[list[str]]:
        return call(recipe_file.differences, host.stamp(self.name), self.wanted(host))

    def plan(self, facts: list[str], context: Context) -> Plan:
        host = context.host
        path = context.host.path(self.path)
        if not facts and not context.force:
            return Plan(path, path=path)
        job = Job(call(recipe_file.ensure, host.state, host.stamp(self.name), self.wanted(host)), root=True)
        return Plan(f"write {path} ({', '.join(facts) or 'forced'})", job, path)
