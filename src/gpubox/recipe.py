"""What every recipe provides."""

import inspect
from pathlib import Path
from typing import Any, ClassVar

from gpubox.diagnosis.signatures import LogFormat
from gpubox.engine import templates
from gpubox.settings.common import Settings
from gpubox.settings.secrets import Secrets
from gpubox.step import Host, Step


class Recipe(Settings, frozen=True):
    """Its fields are its settings. A subclass inherits all of this, the name included."""

    name: ClassVar[str] = ""
    log_format: ClassVar[LogFormat] = LogFormat()

    def steps(self, host: Host) -> list[Step[Any]]:
        raise NotImplementedError

    def advice(self, url: str) -> list[tuple[str, str]]:
        """Closing lines of its own, as label and text, for a server at this URL."""
        return []

    def unit_template(self) -> Path:
        """NAME.service.j2, from beside this class or beside its nearest parent that has one."""
        lineage = [kind for kind in type(self).__mro__ if issubclass(kind, Recipe)]
        return templates.unit_template(
            [self.recipe, self.name], [Path(inspect.getfile(kind)).parent for kind in lineage]
        )

    def host_of(self, user: str, group: str, home: str, secrets: Secrets, address: str = "") -> Host:

        template = self.unit_template()
        named = self.instance or ""
        return Host(
            user, group, home, self.recipe, self.network, secrets, template, named, self.gateway, self.alerts, address
        )
