"""What a person needs at the end of a run: where the server is, and what to type."""

import socket
from collections.abc import Callable

from gpubox.diagnosis import firewall
from gpubox.onhost.gateway.state import AUTO, Front, is_own
from gpubox.onhost.serving import api, service
from gpubox.report.events import Note, Output, Rows
from gpubox.runner.target import Target
from gpubox.settings.common import is_loopback
from gpubox.settings.layers import as_inventory
from gpubox.steps import front
from gpubox.steps.verify import Verify


def announce(target: Target, facts: api.Facts, brief: bool) -> None:
    served: service.Facts = target.facts[target.service.name]
    member = front.own_member(served, target.host)
    host, port = (member["front"]["host"], member["front"]["port"]) if member else (facts["host"], facts["port"])
    address = target.address if host in ("0.0.0.0", "::") else host
    url = url_of(address, port, member and member["front"])
    target.result.data["server"] = {
        "url": f"{url}/v1",
        "model": facts["model"],
        "needs_key": facts["keyed"],
        "answer": facts["answer"],
    }
    if is_loopback(host) and target.session.destination:
        tunnel = f"ssh -L {port}:{host}:{port} {target.host.user}@{target.address}"
        target.emit(Note(f"the server listens on the host alone; reach it through: {tunnel}"))
    elif trouble := unreachable(address, port):
        advice = firewall.to_open(target.facts[target.service.name]["firewall"], port)
        text = f"cannot reach {address}:{port} from here ({trouble}); {advice}"
        target.result.warnings.append(text)
        target.emit(Note(text, "warning"))
    key = "the value of GPUBOX_API_KEY" if facts["keyed"] else "any text, such as sk-none"
    rows = [
        ("", ""),
        ("Base URL", f"{url}/v1"),
        *(gateway_rows(served, member["front"]) if member else [("API key", key)]),
        ("Model", facts["model"]),
        *target.entry.settings.advice(url),
    ]
    target.emit(Rows(rows[1:2] if brief else rows))


def url_of(address: str, port: int, gateway: Front | None) -> str:
    """A person's own certificate is for a name, which they give in gateway.names."""
    if gateway and is_own(gateway) and gateway["names"]:
        address = gateway["names"][0]
    scheme = "https" if gateway and gateway["tls"] else "http"
    return f"{scheme}://[{address}]:{port}" if ":" in address else f"{scheme}://{address}:{port}"


def gateway_rows(served: service.Facts, gateway: Front) -> list[tuple[str, str]]:
    people = served["gateway"] and served["gateway"]["people"]
    who = "nobody has one, so nobody is let in" if people and not people["keys"] else "each person's own"
    rows = [("API key", f"{who}; to add one: {{inv}} keys --add NAME")]
    if gateway["tls"] == AUTO:
        rows.append(("Certificate", "from the box's own authority: {inv} keys --ca > box-ca.pem"))
        rows.append(("", "a client trusts it by SSL_CERT_FILE (Python), NODE_EXTRA_CA_CERTS or curl's --cacert"))
    return rows


def unreachable(address: str, port: int) -> str:
    try:
        socket.create_connection((address, port), timeout=3).close()
    except OSError as error:
        return error.strerror or str(error)
    return ""


def close(target: Target, brief: bool, keep: Callable[[Target], None] | None = None) -> None:
    done = {step.name for step in target.result.steps if step.status in ("ok", "changed")}
    for step in target.steps:
        if isinstance(step, Verify) and step.name in done:
            announce(target, target.facts[step.name], brief)
    if keep:
        keep(target)
    elif target.entry.overrides:
        lines = as_inventory({target.entry.name: target.secrets.masked(target.entry.overrides)})
        lead = "What the command line sets lasts for one run, without --save. To keep it, put this in the inventory:"
        target.emit(Output(f"\n{lead}\n{lines}"))
