"""The hooks by which --via changes how files reach the hosts. The ways themselves are in `delivery`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gpubox.onhost.artifacts import model_info
from gpubox.onhost.net import proxies
from gpubox.remote.calls import call
from gpubox.runner.target import Target
from gpubox.step import Job, Step
from gpubox.steps.model import HubModel


class Supply(NamedTuple):
    """Where a job gets its files. With nothing set, it gets them from their origins."""

    manifest: object = None  # which files they are, if the job would otherwise have to find out
    stores: Sequence[str] = ()  # URLs to try first
    cache: str = ""  # the URL of the controller's cache, which takes the place of the origins


ORIGINS = Supply()


class Via:
    """By default each host fetches and builds for itself. All hosts of a run share one Via."""

    is_offline = False

    def expect(self, target: Target) -> None:
        """Called when the host begins to hash files that it may already have, so that its `prepare` may be late."""

    def prepare(self, target: Target, steps: Sequence[Step[Any]], dry_run: bool) -> None:
        """Called once preflight has passed, before anything is changed."""

    def environment(self, target: Target, job: Job) -> dict[str, str]:
        """Return the variables that lead a job to the network."""
        return proxies.through(target.host.network.proxy or "")

    def supply(self, target: Target, step: Step[Any], job: Job) -> Supply | None:
        """Say where the job's files are. None means that it should wait for another host."""
        return ORIGINS

    def model_info(self, target: Target, model: HubModel) -> model_info.ModelInfo:
        """Read the model's header at the hub, from the side that would download the model."""
        host = target.host
        read = call(model_info.of_hub, model.wanted(host), host.network_options, host.network.proxy or "")
        return target.session.ask(read)

    def paths_at_hub(self, target: Target, model: HubModel) -> list[str]:
        """List the repository's files, from that side too."""
        host = target.host
        ask = call(model_info.paths_at_hub, model.wanted(host), host.network_options, host.network.proxy or "")
        return target.session.ask(ask)

    def require_at_hub(self, target: Target, model: HubModel) -> str:
        """Ask the hub, from that side too, whether it has the model. Return why it could not be asked, if so."""
        host = target.host
        check = call(model_info.check_hub, model.wanted(host), host.network_options, host.network.proxy or "")
        return target.session.ask(check)

    def finished(self, target: Target, step: Step[Any]) -> None:
        """Called when the step's job has succeeded."""

    def leave(self, target: Target) -> None:
        """Called when the host's run has ended, well or badly."""

    def close(self) -> None:
        """Called when the whole run has ended."""


DIRECT = Via()
