"""The base class of recipes."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from gpubox.diagnosis.signatures import LogFormat
from gpubox.engine import templates
from gpubox.settings.common import Settings
from gpubox.settings.secrets import Secrets
from gpubox.step import Host, Step


class Recipe(Settings, frozen=True):
    """A recipe's fields are its settings. A subclass inherits everything, the name included."""

    name: ClassVar[str] = ""
    log_format: ClassVar[LogFormat] = LogFormat()
    for_one_model: ClassVar[Sequence[str]] = ()  # keys that a host forgets when it is given another model

    def steps(self, host: Host) -> list[Step[Any]]:
        raise NotImplementedError

    def advice(self, url: str) -> list[tuple[str, str]]:
        """Return the recipe's own rows for the end of a run, as label and text, for a server at this URL."""
        return []

    def unit_template(self) -> Path:
        """Find NAME.service.j2: beside this class, beside one of its parents, or in templates/."""
        classes = [kind for kind in type(self).__mro__ if issubclass(kind, Recipe)]
        folders = [Path(inspect.getfile(kind)).parent for kind in classes]
        return templates.unit_template([self.recipe, self.name], folders)

    def host_of(self, user: str, group: str, home: str, secrets: Secrets) -> Host:
        return Host(
            user=user,
            group=group,
            home=home,
            recipe=self.recipe,
            instance=self.instance_name,
            network=self.network,
            gateway=self.gateway,
            alerts=self.alerts,
            secrets=secrets,
            template=self.unit_template(),
        )
