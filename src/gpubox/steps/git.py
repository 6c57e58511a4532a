"""A git clone at a wanted ref."""

from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from gpubox.diagnosis.checks import Finding, warning
from gpubox.onhost import migrate
from gpubox.onhost.artifacts import cmake, git
from gpubox.onhost.runtime import redaction
from gpubox.remote.calls import Call, call
from gpubox.step import GB, Cache, Context, Host, Job, Needs, Plan, Requirements, Step


def shared_clone_findings(context: Context, project: cmake.Project, difference: str) -> list[Finding]:
    """Refuse to change a clone that another instance uses, unless with --force."""
    others = " and ".join(context.instances_using(project["source"]))
    if context.force or not others:
        return []
    fix = "give this instance a source.dir of its own; or, if all of them are to change, add --force"
    return [Finding("source", f"the instance {others} uses {project['source']} too, with {difference}", fix)]


@dataclass
class Clone(Step[git.Facts]):
    """Clone the engine, or move the clone to source.ref."""

    name: str
    url: str
    ref: str
    project: cmake.Project
    needs: Needs = ()

    affects_server = downloads = True

    def __post_init__(self) -> None:
        self.folder = self.project["source"]
        self.public_url = redaction.public_url(self.url)

    def probe(self, host: Host) -> Call[git.Facts]:
        build_folder = PurePosixPath(self.project["build"]).name
        return call(git.inspect, host.stamp(self.name), self.folder, self.ref, build_folder)

    def resolved(self, facts: git.Facts) -> "Clone":
        return replace(self, ref=facts["full_id"] or self.ref)

    def is_at_ref(self, facts: git.Facts) -> bool:
        fetched = facts["fetched"]
        if not facts["commit"] or fetched.get("url", self.public_url) != self.public_url:
            return False
        if self.ref == "HEAD":  # the clone stays where it is
            return True
        wanted_commit = fetched["commit"] if fetched.get("ref") == self.ref else facts["resolved"]
        return facts["commit"] == wanted_commit

    def is_of_source(self, facts: git.Facts) -> bool:
        return bool(facts["fetched"]) or self.public_url.removesuffix(".git") in facts["origin"]

    def plan(self, facts: git.Facts, context: Context) -> Plan:
        host = context.host
        clash = shared_clone_findings(context, self.project, f"another source.ref or source.url than {self.ref}")
        if self.is_at_ref(facts) and not context.force:
            return self.plan_to_stay(facts, host, clash)
        urls = host.network.routes(self.url)
        programs = list(self.project["outputs"].values())
        ref = self.resolved(facts).ref
        fetch = call(git.ensure, host.stamp(self.name), self.folder, urls, ref, programs, host.network_options)
        job = Job(fetch, requires=Requirements(disk=0 if facts["commit"] else GB // 5))
        if facts["commit"]:
            return Plan(f"fetch {self.ref}", job, self.folder, findings=clash, owns=[self.folder])
        if not facts["occupied"]:
            return Plan(f"clone {self.url}", job, self.folder)
        if self.is_of_source(facts):
            return Plan("clone again, since git cannot read what is there", job, self.folder, owns=[self.folder])
        message = f"{self.folder} is there, and is not a usable git clone of source.url"
        finding = Finding(self.name, message, "move it away, or change source.dir")
        return Plan(f"clone {self.url}", job, self.folder, findings=[finding])

    def fetch(self, cache: Cache, host: Host) -> str:
        return cache.commit(host.network.routes(self.url), self.ref)

    def plan_to_stay(self, facts: git.Facts, host: Host, clash: list[Finding]) -> Plan:
        findings = []
        if not self.is_of_source(facts):
            message = f"the clone is of {facts['origin']}, not of source.url"
            findings.append(warning(self.name, message, "--force fetches from source.url"))
        is_pinned_by_another = facts["fetched"].get("ref", "HEAD") != "HEAD" and not facts["fetched_here"]
        if self.ref == "HEAD" and is_pinned_by_another:
            findings += clash  # staying would mean staying at the other instance's ref
        detail = f"at {facts['commit'][:12]}" + (", with local edits" if facts["edits"] else "")
        job = None
        if facts["exposed"]:
            detail = "close the files that hold the login of source.url"
            job = Job(call(migrate.hide_git_login, host.stamp(self.name), self.folder))
        return Plan(detail, job, self.folder, facts["commit"], present=True, findings=findings, owns=[self.folder])

    def export(self, facts: git.Facts) -> dict[str, Any]:
        url = facts["fetched"].get("url") or facts["origin"] or self.url
        return {self.name: {"url": url, "ref": facts["commit"] or self.ref}}
