"""What a person needs at the end of a run: where the server is, and what to type."""

import socket
from collections.abc import Callable

from gpubox.diagnosis import firewall
from gpubox.engine import frontend
from gpubox.onhost.gateway.state import AUTO, Backend, Frontend, has_user_certificate
from gpubox.onhost.monitor import liveness
from gpubox.onhost.releases import service
from gpubox.report.events import Note, Output, Rows
from gpubox.runner.first_key import FirstKey, is_needed
from gpubox.runner.target import Target
from gpubox.settings.common import is_loopback
from gpubox.settings.layers import as_inventory
from gpubox.steps.verify import Verify


def announce(target: Target, facts: liveness.Facts, brief: bool, first_key: FirstKey | None) -> None:
    """Say where the verified server is."""
    served: service.Facts = target.facts[target.service.name]
    member = frontend.own_member(served, target.host)
    host = facts["host"]
    port = facts["port"]
    if member:
        host = member["front"]["host"]
        port = member["front"]["port"]
    elif served["process"] and served["process"]["network"]:
        host = served["launch"]["listen"]["host"]
        port = served["launch"]["listen"]["port"]
    address = target.address if host in ("0.0.0.0", "::") else host
    url = url_of(address, port, member and member["front"])
    target.result.data["server"] = {
        "url": f"{url}/v1",
        "model": facts["model"],
        "needs_key": served["auth"] in ("gateway", "engine"),
        "answer": facts["answer"],
    }
    if is_loopback(host) and target.session.destination:
        tunnel = f"ssh -L {port}:{host}:{port} {target.host.user}@{target.address}"
        target.emit(Note(f"the server listens on the host alone; reach it through: {tunnel}"))
    elif trouble := unreachable(address, port):
        advice = firewall.to_open(served["firewall"], port)
        text = f"cannot reach {address}:{port} from here ({trouble}); {advice}"
        target.result.warnings.append(text)
        target.emit(Note(text, "warning"))
    base = ("Base URL", f"{url}/v1")
    more = [*certificate_rows(member), ("Model", facts["model"]), *target.entry.settings.advice(url)]

    def show(key: str) -> None:
        target.emit(Rows([base, ("API key", key)] if brief else [("", ""), base, ("API key", key), *more]))

    if first_key and is_needed(served):
        first_key.issue(target, show)
    elif brief:
        target.emit(Rows([base]))
    else:
        show(key_advice(target, served))


def url_of(address: str, port: int, gateway: Frontend | None) -> str:
    """A person's own certificate is for a name, which they give in gateway.names."""
    if gateway and has_user_certificate(gateway) and gateway["names"]:
        address = gateway["names"][0]
    scheme = "https" if gateway and gateway["tls"] else "http"
    return f"{scheme}://[{address}]:{port}" if ":" in address else f"{scheme}://{address}:{port}"


def key_advice(target: Target, served: service.Facts) -> str:
    if served["auth"] not in ("gateway", "engine"):
        return "any text, such as sk-none"
    if target.secrets.known("api") or served["auth"] == "engine":
        return "the value of GPUBOX_API_KEY"
    who = "as before" if served["gateway"]["people"]["keys"] else "nobody has one, so nobody is let in"
    return f"{who}; to make one: {{inv}} keys --add NAME"


def certificate_rows(member: Backend | None) -> list[tuple[str, str]]:
    if not member or member["front"]["tls"] != AUTO:
        return []
    return [
        ("Certificate", "from the box's own authority: {inv} keys --ca > box-ca.pem"),
        ("", "a client trusts it by SSL_CERT_FILE (Python), NODE_EXTRA_CA_CERTS or curl's --cacert"),
    ]


def unreachable(address: str, port: int) -> str:
    try:
        socket.create_connection((address, port), timeout=3).close()
    except OSError as error:
        return error.strerror or str(error)
    return ""


def close(
    target: Target, brief: bool, first_key: FirstKey | None, keep: Callable[[Target], None] | None = None
) -> None:
    """With no `first_key`, as in a dry run, none is made."""
    done = {step.name for step in target.result.steps if step.status in ("ok", "changed")}
    verified = [step.name for step in target.steps if isinstance(step, Verify) and step.name in done]
    if verified:
        announce(target, target.facts[verified[-1]], brief, first_key)
    elif target.service.name in done and first_key and is_needed(target.facts[target.service.name]):
        first_key.issue(target, lambda key: target.emit(Rows([("API key", key)])))
    if keep:
        keep(target)
    elif target.entry.overrides:
        lines = as_inventory({target.entry.name: target.secrets.masked(target.entry.overrides)})
        lead = "What the command line sets lasts for one run, without --save. To keep it, put this in the inventory:"
        target.emit(Output(f"\n{lead}\n{lines}"))
