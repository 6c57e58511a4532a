"""The gateway's certificates: the user's own, or one from the box's authority, which is limited to the box's names."""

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
NEXT_AUTHORITY = f"{TLS}/next-authority.pem"
OWN_NAME = r"(authority-[0-9a-f]{8}|next-authority|[0-9a-f]{12})\.pem"
DAY = 86400
WARNING_SECONDS = 14 * DAY  # before its end
AUTHORITY_DAYS = 3650
LIFE_DAYS = 90
RENEWAL_DAYS = 30
MOST_BYTES = 1 << 20


def openssl(*args: str) -> commands.Result:
    return commands.run("openssl", *args)


def end_of(path: str) -> float:
    written = commands.check_output("openssl", "x509", "-in", path, "-noout", "-enddate").partition("=")[2]
    return calendar.timegm(time.strptime(written, "%b %d %H:%M:%S %Y GMT"))


def problem_with(certificate: str, key: str) -> str:
    for path in (certificate, key):
        if not os.path.isfile(path) or files.size(path) > MOST_BYTES:
            return f"{path} is not a file on the host, or is over 1 MiB"
    certificates_key = openssl("x509", "-in", certificate, "-noout", "-pubkey")
    private_key = openssl("pkey", "-in", key, "-passin", "pass:", "-pubout")
    if certificates_key.code or "BEGIN CERTIFICATE" not in files.read(certificate):
        return f"{certificate} is not a certificate in PEM"
    if private_key.code or "PRIVATE KEY" not in files.read(key):
        return f"{key} is not a private key in PEM, or has a passphrase"
    if certificates_key.text != private_key.text:
        return f"the certificate {certificate} does not match the key {key}"
    if (ends := end_of(certificate)) < time.time():
        return f"the certificate {certificate} ended on {files.day(ends)}"
    return ""


def require_valid(certificate: str, key: str) -> None:
    if problem := problem_with(certificate, key):
        raise Failure(problem, "correct gateway.tls, or set it to auto", code=NEEDS_PERSON)


def save(text: str, made_from: list[Any]) -> Certificate:
    """Store a certificate under a name made from its content, so that the one in use is never overwritten."""
    path = f"{TLS}/{files.digest(text)}.pem"
    state.write(path, text)
    return {"path": path, "ends": end_of(path), "made_from": made_from}


def copy(paths: list[str]) -> Certificate:
    require_valid(*paths)
    texts = (Path(path).read_text("utf-8-sig", "replace") for path in dict.fromkeys(paths))
    return save("\n".join(texts), list(map(files.signature, paths)))


def address_of(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name.partition("%")[0])
    except ValueError:
        return None


def network_of(address: ipaddress.IPv4Address | ipaddress.IPv6Address, with_neighbours: bool) -> str:
    """Return the address with a mask. A private one's neighbours are its /24, or in IPv6 its /64."""
    subnet = 24 if address.version == 4 else 64
    length = subnet if with_neighbours and address.is_private else address.max_prefixlen
    return ipaddress.ip_network(f"{address}/{length}", strict=False).with_netmask


def constraints(names: list[str], with_neighbours: bool = False) -> str:
    """Return the name constraints. They cover both DNS and IP names, since a kind left out is unrestricted."""
    addresses = list(filter(None, map(address_of, names)))
    hosts = [name for name in names if not address_of(name)] or ["invalid"]
    networks = dict.fromkeys(network_of(address, with_neighbours) for address in addresses)
    ranges = [f"permitted;IP:{network}" for network in networks]
    ranges = ranges or ["excluded;IP:0.0.0.0/0.0.0.0", "excluded;IP:::/::"]
    return ",".join([*(f"permitted;DNS:{host}" for host in hosts), *ranges])


def create(subject: str, days: int, extensions: list[str], authority: str = "") -> str:
    """Return a new certificate and its key, signed by the authority or else by itself."""
    with tempfile.TemporaryDirectory(dir=files.VOLATILE) as folder:
        key = f"{folder}/key"
        request = f"{folder}/request"
        wanted = f"{folder}/extensions"
        files.write(wanted, "\n".join([*extensions, "subjectKeyIdentifier=hash", "authorityKeyIdentifier=keyid"]))
        new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
        commands.check_output("openssl", "req", "-new", *new_key, "-subj", f"/CN={subject}", "-out", request)
        signer = ["-CA", authority] if authority else ["-signkey", key]
        terms = ["-days", str(days), "-extfile", wanted, "-set_serial", f"0x{os.urandom(16).hex()}"]
        certificate = commands.check_output("openssl", "x509", "-req", "-in", request, *signer, *terms)
        return f"{certificate}\n{files.read(key)}"


def new_authority(names: list[str], with_neighbours: bool = False) -> str:
    """Return a new authority's certificate and key."""
    extensions = ["basicConstraints=critical,CA:TRUE,pathlen:0", "keyUsage=critical,keyCertSign"]
    extensions += ["extendedKeyUsage=serverAuth", f"nameConstraints=critical,{constraints(names, with_neighbours)}"]
    return create(f"gpubox authority {os.urandom(4).hex()}", AUTHORITY_DAYS, extensions)


def sign(names: list[str], authority: str) -> str:
    listed = ",".join(f"IP:{address_of(name)}" if address_of(name) else f"DNS:{name}" for name in names)
    extensions = ["basicConstraints=critical,CA:FALSE", "keyUsage=critical,digitalSignature"]
    extensions += ["extendedKeyUsage=serverAuth", f"subjectAltName={listed}"]
    return create("gpubox gateway", LIFE_DAYS, extensions, authority)


def can_sign(authority: str, names: list[str]) -> bool:
    """Whether the authority can sign a certificate for these names that clients would accept."""
    if problem_with(authority, authority) or end_of(authority) < time.time() + LIFE_DAYS * DAY:
        return False
    sample = f"{files.VOLATILE}/sample-{os.getpid()}.pem"
    files.write(sample, sign(names, authority), mode=0o600)
    result = openssl("verify", "-CAfile", authority, sample)
    files.remove(sample)
    return not result.code


def trusted(now: State) -> list[str]:
    """Return the authority that clients hold a copy of. If gateway.json is lost, it may be any that is there."""
    if files.load(state.RECORD):
        return list(filter(None, [now["authority"]]))
    return sorted(glob.glob(f"{TLS}/authority-*.pem"), key=os.path.getmtime, reverse=True)


def needs_new_authority(now: State, names: list[str]) -> bool:
    """Whether clients would have to be given another authority."""
    authorities = trusted(now)
    return bool(authorities) and not any(can_sign(each, names) for each in authorities)


def allow_new_authority(names: list[str]) -> None:
    """Record the user's consent to a new authority by creating it now, for `authority_for` to switch to."""
    state.write(NEXT_AUTHORITY, new_authority(names))


def authority_for(now: State, names: list[str], may_replace: bool) -> str:
    """Return the path of an authority for these names, or "" if the user has yet to agree to a new one."""
    authorities = trusted(now)
    for authority in authorities:
        if can_sign(authority, names):
            state.write(authority, files.read(authority))  # this notes its size and time again, in case those were lost
            return authority
    if authorities and not (may_replace and can_sign(NEXT_AUTHORITY, names)):
        return ""
    return save_authority(files.read(NEXT_AUTHORITY) if authorities else new_authority(names))


def authority_path(digest: str) -> str:
    return f"{TLS}/authority-{digest[:8]}.pem"


def save_authority(text: str) -> str:
    path = authority_path(files.digest(text))
    state.write(path, text)
    return path


def issue(now: State, names: list[str], earlier: Certificate | None, may_replace: bool) -> tuple[Certificate, str]:
    """Return a certificate and its authority.

    If no authority can sign these names, keep the present certificate until it expires.
    """
    if authority := authority_for(now, names, may_replace):
        return save(sign(names, authority), list(names)), authority
    if earlier and state.is_as_written(earlier["path"]) and set(names) <= set(earlier["made_from"]):
        return earlier, now["authority"]
    fix = "provision an instance whose gateway.tls is auto, and agree to a new one"
    raise Failure("the box's certificate authority cannot vouch for these names", fix, code=NEEDS_PERSON)


def names_for(now: State, frontends: list[Frontend]) -> list[str]:
    given = [name for frontend in frontends if frontend["tls"] == AUTO for name in frontend["names"]]
    floating = [now["pool"]["address"]] if now["pool"] and now["pool"]["address"] else []
    return sorted({now["address"], *given, *floating})


def is_current(now: State, frontend: Frontend, frontends: list[Frontend]) -> bool:
    """Whether the frontend, which is one of these, has its certificate.

    A certificate file of the user's that is missing or unreadable counts as unchanged.
    """
    certificate = now["certificates"].get(state.certificate_key(frontend))
    if not (certificate and state.is_as_written(certificate["path"])):
        return not frontend["tls"]
    if state.has_user_certificate(frontend):
        copied = zip(frontend["tls"], certificate["made_from"])
        return all(files.signature(path) in (None, signature) for path, signature in copied)
    is_fresh = certificate["ends"] > time.time() + RENEWAL_DAYS * DAY and state.is_as_written(now["authority"])
    return is_fresh and certificate["made_from"] == names_for(now, frontends)


def copy_or_keep(frontend: Frontend, earlier: Certificate | None) -> Certificate:
    """Copy the user's certificate.

    If its files are bad, keep the earlier copy, so as not to hold up other instances.
    """
    try:
        return copy(frontend["tls"])
    except Failure as failure:
        if not (earlier and state.is_as_written(earlier["path"])):
            raise
        meter.note(f"port {frontend['port']} keeps its certificate, since {failure.message}")
        return earlier


def obtain(now: State, frontends: list[Frontend], may_replace: bool = False) -> State:
    """Return the state with the certificates that these frontends need. New ones are written beside those in use.

    `may_replace` is for the run that has asked the user about a new authority.
    """
    found = {}
    authority = now["authority"]
    by_source = {state.certificate_key(frontend): frontend for frontend in frontends if frontend["tls"]}
    for source, frontend in by_source.items():
        earlier = now["certificates"].get(source)
        if is_current(now, frontend, frontends):
            found[source] = now["certificates"][source]
        elif state.has_user_certificate(frontend):
            found[source] = copy_or_keep(frontend, earlier)
        else:
            found[source], authority = issue(now, names_for(now, frontends), earlier, may_replace)
    return {**now, "certificates": found, "authority": authority}


def own_files() -> list[str]:
    return [path for path in files.under(TLS) if re.fullmatch(OWN_NAME, os.path.relpath(path, TLS))]


def drop_unused(before: State, now: State) -> None:
    """Remove certificates that neither state uses. Those of the earlier state let a failed change go back."""
    used = {each["authority"] for each in (before, now)}
    used |= {certificate["path"] for each in (before, now) for certificate in each["certificates"].values()}
    if files.read(NEXT_AUTHORITY) != files.read(before["authority"]):
        used.add(NEXT_AUTHORITY)
    for path in set(own_files()) - used:
        files.remove(path)


def authority() -> str:
    """Return the certificate of the box's authority, for clients."""
    now = state.load()
    if not any(backend["frontend"]["tls"] == AUTO for backend in now["backends"].values()):
        raise Failure("this host has no authority, since it has no gateway whose tls is auto", code=NEEDS_PERSON)
    return commands.check_output("openssl", "x509", "-in", now["authority"]) + "\n"
