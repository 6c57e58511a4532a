"""What a person needs at the end of a run: where the server is, its key, and how to keep its settings."""

import socket

from gpubox.diagnosis import firewall
from gpubox.engine import gateway_rules
from gpubox.onhost.gateway.state import AUTO, Backend, Frontend, has_user_certificate
from gpubox.onhost.monitor import liveness
from gpubox.onhost.releases import service
from gpubox.recipe import Recipe
from gpubox.report.events import Note, Output, Rows
from gpubox.runner.first_key import FirstKey, is_needed
from gpubox.runner.target import Target
from gpubox.settings.common import is_loopback
from gpubox.settings.layers import as_inventory, dotted
from gpubox.settings.save import Saver
from gpubox.steps.verify import Verify


def show(target: Target, brief: bool, first_key: FirstKey | None, saver: Saver[Recipe] | None) -> None:
    """Show the end of a run. `brief` is for several hosts. With no `first_key`, as in a dry run, no key is made."""
    done = {step.name for step in target.result.steps if step.status in ("ok", "changed")}
    verified = [step.name for step in target.steps if isinstance(step, Verify) and step.name in done]
    if verified:
        show_server(target, target.facts[verified[-1]], brief, first_key)
    elif target.service.name in done and first_key and is_needed(target.service_facts):
        first_key.issue(target, lambda key: target.emit(Rows([("API key", key)])))
    if saver:
        add_to_save(target, saver)
    elif target.entry.overrides and target.entry.remembered is None:
        lines = as_inventory({target.entry.listed_as: target.secrets.redact_settings(target.entry.overrides)})
        lead = "What the command line sets lasts for one run, without --save. To keep it, put this in the inventory:"
        target.emit(Output(f"\n{lead}\n{lines}"))


def show_remembered(target: Target) -> None:
    """Name the settings that come from the host, since the command line does not show them."""
    assert target.host.to_remember
    typed = set(dotted(target.entry.overrides))
    recorded = set(dotted(target.host.to_remember["settings"]))
    keys = [key for key in dotted(target.entry.remembered or {}) if key in recorded - typed]
    if keys:
        target.emit(Note(f"from the host: {', '.join(keys)}", "settings"))


def add_to_save(target: Target, saver: Saver[Recipe]) -> None:
    is_listed = saver.read_inventory().names_for(target.entry.name, whole_box=False)
    others = target.other_servers() if target.result.instance and not is_listed else []
    addition = saver.add(target.entry, [other["name"] for other in target.neighbours])
    for other in others:  # an entry for the box would hide them
        saver.add(other, [target.host.instance])
    if addition.secrets:
        keys = " and ".join(dotted(addition.secrets))
        target.warn(
            f"{keys} is not saved, since it holds a secret; write it in by hand, or give it with --set each time"
        )
    if not addition.values:
        target.emit(Note("the command line sets nothing to save"))


def show_server(target: Target, answer: liveness.Facts, brief: bool, first_key: FirstKey | None) -> None:
    facts = target.service_facts
    backend = gateway_rules.own_backend(facts, target.host)
    host, port = listening_address(facts, answer, backend)
    address = client_address(target, host)
    url = url_of(address, port, backend["frontend"] if backend else None)
    target.result.data["server"] = {
        "url": f"{url}/v1",
        "model": answer["model"],
        "needs_key": facts["auth"] in ("gateway", "engine"),
        "answer": answer["answer"],
    }
    if is_loopback(host) and target.session.destination:
        tunnel = f"ssh -L {port}:{host}:{port} {target.host.user}@{target.address}"
        target.emit(Note(f"the server listens on the host alone; reach it through: {tunnel}"))
    elif error := connection_error(address, port):
        target.warn(f"cannot reach {address}:{port} from here ({error}); {firewall.to_open(facts['firewall'], port)}")

    base_url = ("Base URL", f"{url}/v1")
    advice = target.entry.settings.advice(url) if target.service.engine.task() == "chat" else []
    details = [*certificate_rows(backend), ("Model", answer["model"]), *advice]

    def show_rows(key: str) -> None:
        rows = [base_url, ("API key", key)]
        target.emit(Rows(rows if brief else [("", ""), *rows, *details]))

    if first_key and is_needed(facts):
        first_key.issue(target, show_rows)
    elif brief:
        target.emit(Rows([base_url]))
    else:
        show_rows(key_advice(target, facts))


def listening_address(facts: service.Facts, answer: liveness.Facts, backend: Backend | None) -> tuple[str, int]:
    """Return the address of the gateway, of the engine's socket unit, or of the engine: whichever clients use."""
    if backend:
        return backend["frontend"]["host"], backend["frontend"]["port"]
    if facts["process"] and facts["process"]["network"]:
        return facts["launch"]["listen"]["host"], facts["launch"]["listen"]["port"]
    return answer["host"], answer["port"]


def client_address(target: Target, listening: str) -> str:
    return target.address if listening in ("0.0.0.0", "::") else listening


def url_of(address: str, port: int, gateway: Frontend | None) -> str:
    if gateway and gateway["pool"] and gateway["pool"]["address"]:
        address = gateway["pool"]["address"]
    if gateway and has_user_certificate(gateway) and gateway["names"]:
        address = gateway["names"][0]  # the name that the certificate is for
    scheme = "https" if gateway and gateway["tls"] else "http"
    return f"{scheme}://[{address}]:{port}" if ":" in address else f"{scheme}://{address}:{port}"


def key_advice(target: Target, facts: service.Facts) -> str:
    if facts["auth"] not in ("gateway", "engine"):
        return "any text, such as sk-none"
    if target.secrets.known("api") or facts["auth"] == "engine":
        return "the value of GPUBOX_API_KEY"
    who = "as before" if facts["gateway"]["key_store"]["keys"] else "nobody has one, so nobody is let in"
    return f"{who}; to make one: {{inv}} keys --add NAME"


def certificate_rows(backend: Backend | None) -> list[tuple[str, str]]:
    if not backend or backend["frontend"]["tls"] != AUTO:
        return []
    whose = "the pool's" if backend["frontend"]["pool"] else "the box's own"
    return [
        ("Certificate", f"from {whose} authority: {{inv}} keys --ca > box-ca.pem"),
        ("", "a client trusts it by SSL_CERT_FILE (Python), NODE_EXTRA_CA_CERTS or curl's --cacert"),
    ]


def connection_error(address: str, port: int) -> str:
    try:
        socket.create_connection((address, port), timeout=3).close()
    except OSError as error:
        return error.strerror or str(error)
    return ""
