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


def shared_clone(context: Context, project: cmake.Project, difference: str) -> list[Finding]:
    """One clone, with its build, cannot be two things for two instances."""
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
        return call(
            git.inspect, host.stamp(self.name), self.folder, self.ref, PurePosixPath(self.project["build"]).name
        )

    def resolved(self, facts: git.Facts) -> "Clone":
        return replace(self, ref=facts["full_id"] or self.ref)

    def is_there(self, facts: git.Facts) -> bool:
        commit = facts["commit"]
        fetched = facts["fetched"]
        if not commit or fetched.get("url", self.public_url) != self.public_url:
            return False
        return self.ref == "HEAD" or commit == (
            fetched["commit"] if fetched.get("ref") == self.ref else facts["resolved"]
        )

    def plan(self, facts: git.Facts, context: Context) -> Plan:
        host = context.host
        commit = facts["commit"]
        owns = [self.folder]
        clash = shared_clone(context, self.project, f"another source.ref or source.url than {self.ref}")
        if self.is_there(facts) and not context.force:
            detail = f"at {commit[:12]}" + (", with local edits" if facts["edits"] else "")
            theirs = not facts["fetched"] and self.public_url.removesuffix(".git") not in facts["origin"]
            caution = warning(
                self.name, f"the clone is of {facts['origin']}, not of source.url", "--force fetches from source.url"
            )
            findings = [caution] if theirs else []
            is_pinned_by_another = facts["fetched"].get("ref", "HEAD") != "HEAD" and not facts["fetched_here"]
            if self.ref == "HEAD" and is_pinned_by_another:
                findings += clash  # staying put would be staying at the other's ref
            hide = Job(call(migrate.hide_git_login, host.stamp(self.name), self.folder)) if facts["exposed"] else None
            detail = "close the files that hold the login of source.url" if hide else detail
            return Plan(detail, hide, self.folder, commit, present=True, findings=findings, owns=owns)
        urls = host.network.routes(self.url)
        built = list(self.project["outputs"].values())
        job = Job(
            call(
                git.ensure,
                host.stamp(self.name),
                self.folder,
                urls,
                self.resolved(facts).ref,
                built,
                host.network_options,
            ),
            requires=Requirements(disk=0 if commit else GB // 5),
        )
        if commit:
            return Plan(f"fetch {self.ref}", job, self.folder, findings=clash, owns=owns)
        if not facts["occupied"]:
            return Plan(f"clone {self.url}", job, self.folder)
        if facts["fetched"] or self.public_url.removesuffix(".git") in facts["origin"]:
            return Plan("clone again, since git cannot read what is there", job, self.folder, owns=owns)
        message = f"{self.folder} is there, and is not a usable git clone of source.url"
        return Plan(
            f"clone {self.url}",
            job,
            self.folder,
            findings=[Finding(self.name, message, "move it away, or change source.dir")],
        )

    def fetch(self, cache: Cache, host: Host) -> str:
        return cache.commit(host.network.routes(self.url), self.ref)

    def export(self, facts: git.Facts) -> dict[str, Any]:
        return {
            self.name: {
                "url": facts["fetched"].get("url") or facts["origin"] or self.url,
                "ref": facts["commit"] or self.ref,
            }
        }
