"""The gateway's certificates: a person's own, or one from an authority on the box that is limited to its names."""

from __future__ import annotations

import calendar
import glob
import ipaddress
import os
import re
import tempfile
import time
from pathlib import Path
from typing import Any

from ..runtime import commands, files
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.meter import meter
from . import state
from .state import AUTO, FOLDER, Certificate, Frontend, State

TLS = f"{FOLDER}/tls"
SUCCESSOR = f"{TLS}/next-authority.pem"
OWN_NAME = r"(authority-[0-9a-f]{8}|next-authority|[0-9a-f]{12})\.pem"
DAY = 86400
NOTICE = 14 * DAY  # before its end
AUTHORITY_DAYS = 3650
LIFE_DAYS = 90
RENEWAL_DAYS = 30
MOST_BYTES = 1 << 20


def openssl(*args: str) -> commands.Result:
    return commands.run("openssl", *args)


def end_of(path: str) -> float:
    written = commands.check_output("openssl", "x509", "-in", path, "-noout", "-enddate").partition("=")[2]
    return calendar.timegm(time.strptime(written, "%b %d %H:%M:%S %Y GMT"))


def trouble_with(certificate: str, key: str) -> str:
    for path in (certificate, key):
        if not os.path.isfile(path) or files.size(path) > MOST_BYTES:
            return f"{path} is not a file on the host, or is over 1 MiB"
    ours = openssl("x509", "-in", certificate, "-noout", "-pubkey")
    theirs = openssl("pkey", "-in", key, "-passin", "pass:", "-pubout")
    if ours.code or "BEGIN CERTIFICATE" not in files.read(certificate):
        return f"{certificate} is not a certificate in PEM"
    if theirs.code or "PRIVATE KEY" not in files.read(key):
        return f"{key} is not a private key in PEM, or has a passphrase"
    if ours.text != theirs.text:
        return f"the certificate {certificate} does not match the key {key}"
    if (ends := end_of(certificate)) < time.time():
        return f"the certificate {certificate} ended on {files.day(ends)}"
    return ""


def require_sound(certificate: str, key: str) -> None:
    if trouble := trouble_with(certificate, key):
        raise Failure(trouble, "correct gateway.tls, or set it to auto", code=NEEDS_PERSON)


def keep(text: str, made_from: list[Any]) -> Certificate:
    """Named by its content, so that the one in use is never overwritten."""
    path = f"{TLS}/{files.digest(text)}.pem"
    state.write(path, text)
    return {"path": path, "ends": end_of(path), "made_from": made_from}


def copy(paths: list[str]) -> Certificate:
    require_sound(*paths)
    texts = (Path(path).read_text("utf-8-sig", "replace") for path in dict.fromkeys(paths))
    return keep("\n".join(texts), list(map(files.signature, paths)))


def address_of(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name.partition("%")[0])
    except ValueError:
        return None


def constraints(names: list[str]) -> str:
    """A kind of name that is not mentioned would be allowed whole."""
    addresses = list(filter(None, map(address_of, names)))
    hosts = [name for name in names if not address_of(name)] or ["invalid"]
    ranges = [f"permitted;IP:{ipaddress.ip_network(address).with_netmask}" for address in addresses]
    ranges = ranges or ["excluded;IP:0.0.0.0/0.0.0.0", "excluded;IP:::/::"]
    return ",".join([*(f"permitted;DNS:{host}" for host in hosts), *ranges])


def create(subject: str, days: int, extensions: list[str], authority: str = "") -> str:
    """A new certificate and its key, signed by the authority or else by itself."""

    with tempfile.TemporaryDirectory(dir=files.VOLATILE) as folder:
        key = f"{folder}/key"
        request = f"{folder}/request"
        wanted = f"{folder}/extensions"
        files.write(wanted, "\n".join([*extensions, "subjectKeyIdentifier=hash", "authorityKeyIdentifier=keyid"]))
        new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
        commands.check_output("openssl", "req", "-new", *new_key, "-subj", f"/CN={subject}", "-out", request)
        signer = ["-CA", authority] if authority else ["-signkey", key]
        terms = ["-days", str(days), "-extfile", wanted, "-set_serial", f"0x{os.urandom(16).hex()}"]
        return (
            commands.check_output("openssl", "x509", "-req", "-in", request, *signer, *terms) + "\n" + files.read(key)
        )


def new_authority(names: list[str]) -> str:
    """Its certificate and its key."""
    extensions = ["basicConstraints=critical,CA:TRUE,pathlen:0", "keyUsage=critical,keyCertSign"]
    extensions += ["extendedKeyUsage=serverAuth", f"nameConstraints=critical,{constraints(names)}"]
    return create(f"gpubox authority {os.urandom(4).hex()}", AUTHORITY_DAYS, extensions)


def sign(names: list[str], authority: str) -> str:
    listed = ",".join(f"IP:{address_of(name)}" if address_of(name) else f"DNS:{name}" for name in names)
    extensions = ["basicConstraints=critical,CA:FALSE", "keyUsage=critical,digitalSignature"]
    extensions += ["extendedKeyUsage=serverAuth", f"subjectAltName={listed}"]
    return create("gpubox gateway", LIFE_DAYS, extensions, authority)


def can_vouch(authority: str, names: list[str]) -> bool:
    if trouble_with(authority, authority) or end_of(authority) < time.time() + LIFE_DAYS * DAY:
        return False
    sample = f"{files.VOLATILE}/sample-{os.getpid()}.pem"
    files.write(sample, sign(names, authority), mode=0o600)
    result = openssl("verify", "-CAfile", authority, sample)
    files.remove(sample)
    return not result.code


def trusted(now: State) -> list[str]:
    """The authority of which clients hold a copy. If the record is lost, it may be any that is there."""
    if files.load(state.RECORD):
        return list(filter(None, [now["authority"]]))
    return sorted(glob.glob(f"{TLS}/authority-*.pem"), key=os.path.getmtime, reverse=True)


def needs_new_authority(now: State, names: list[str]) -> bool:
    """Whether clients would have to be given another."""
    authorities = trusted(now)
    return bool(authorities) and not any(can_vouch(each, names) for each in authorities)


def allow_new_authority(names: list[str]) -> None:
    """Make the one that may take the place of the present one. No other ever does."""
    state.write(SUCCESSOR, new_authority(names))


def authority_for(now: State, names: list[str], may_replace: bool) -> str:
    """Its path; or "" if a person has yet to agree to a new one."""
    authorities = trusted(now)
    for authority in authorities:
        if can_vouch(authority, names):
            state.write(authority, files.read(authority))  # the record of its signature may have been lost
            return authority
    if authorities and not (may_replace and can_vouch(SUCCESSOR, names)):
        return ""
    text = files.read(SUCCESSOR) if authorities else new_authority(names)
    path = f"{TLS}/authority-{files.digest(text)[:8]}.pem"
    state.write(path, text)
    return path


def issue(now: State, names: list[str], earlier: Certificate | None, may_replace: bool) -> tuple[Certificate, str]:
    """A certificate and its authority. Without an authority, the one in use serves for as long as it lasts."""
    if authority := authority_for(now, names, may_replace):
        return keep(sign(names, authority), list(names)), authority
    if earlier and state.is_as_written(earlier["path"]) and set(names) <= set(earlier["made_from"]):
        return earlier, now["authority"]
    fix = "provision an instance whose gateway.tls is auto, and agree to a new one"
    raise Failure("the box's certificate authority cannot vouch for these names", fix, code=NEEDS_PERSON)


def names_for(now: State, frontends: list[Frontend]) -> list[str]:
    return sorted(
        {now["address"], *(name for frontend in frontends if frontend["tls"] == AUTO for name in frontend["names"])}
    )


def is_current(now: State, frontend: Frontend, frontends: list[Frontend]) -> bool:
    """Whether the frontend, which is one of these, has its certificate.

    A file that cannot be seen counts as unchanged.
    """
    made = now["certificates"].get(state.source_of(frontend))
    if not (made and state.is_as_written(made["path"])):
        return not frontend["tls"]
    if state.has_user_certificate(frontend):
        return all(files.signature(path) in (None, then) for path, then in zip(frontend["tls"], made["made_from"]))
    is_fresh = made["ends"] > time.time() + RENEWAL_DAYS * DAY and state.is_as_written(now["authority"])
    return is_fresh and made["made_from"] == names_for(now, frontends)


def copy_or_keep(frontend: Frontend, earlier: Certificate | None) -> Certificate:
    """One instance's bad files must not hold up the others."""
    try:
        return copy(frontend["tls"])
    except Failure as failure:
        if not (earlier and state.is_as_written(earlier["path"])):
            raise
        meter.note(f"port {frontend['port']} keeps its certificate, since {failure.message}")
        return earlier


def obtain(now: State, frontends: list[Frontend], may_replace: bool = False) -> State:
    """The state with the certificates that these need. New ones are written beside those in use.

    `may_replace` is for a run that has asked about a new authority. An earlier run's answer counts for nothing else.
    """
    found = {}
    authority = now["authority"]
    for source, frontend in {state.source_of(frontend): frontend for frontend in frontends if frontend["tls"]}.items():
        if is_current(now, frontend, frontends):
            found[source] = now["certificates"][source]
        elif state.has_user_certificate(frontend):
            found[source] = copy_or_keep(frontend, now["certificates"].get(source))
        else:
            found[source], authority = issue(
                now, names_for(now, frontends), now["certificates"].get(source), may_replace
            )
    return {**now, "certificates": found, "authority": authority}


def own_files() -> list[str]:
    return [path for path in files.under(TLS) if re.fullmatch(OWN_NAME, os.path.relpath(path, TLS))]


def drop_unused(before: State, now: State) -> None:
    """Those of the state before stay until the next change, so that a failed one can go back."""
    used = {each["authority"] for each in (before, now)}
    used |= {made["path"] for each in (before, now) for made in each["certificates"].values()}
    if files.read(SUCCESSOR) != files.read(before["authority"]):
        used.add(SUCCESSOR)
    for path in set(own_files()) - used:
        files.remove(path)


def authority() -> str:
    now = state.load()
    if not any(backend["frontend"]["tls"] == AUTO for backend in now["backends"].values()):
        raise Failure("this host has no authority, since it has no gateway whose tls is auto", code=NEEDS_PERSON)
    return commands.check_output("openssl", "x509", "-in", now["authority"]) + "\n"
