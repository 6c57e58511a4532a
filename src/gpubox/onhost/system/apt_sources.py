"""apt's source lists, in both formats: finding a repository in them, and swapping in a mirror."""

from __future__ import annotations

import re
from pathlib import Path

from .. import migrate
from ..runtime import files, redaction
from ..runtime.meter import meter
from . import distributions

BACKUP_SUFFIX = ".gpubox.orig"  # apt passes over *.orig in silence


def lists() -> list[Path]:
    folder = Path("/etc/apt/sources.list.d")
    return [Path("/etc/apt/sources.list"), *sorted(folder.glob("*.list")), *sorted(folder.glob("*.sources"))]


def lists_naming(pattern: str) -> list[Path]:
    """Return the lists that have an enabled entry which matches."""

    def entries(path: Path) -> list[str]:
        stanzas = re.split(r"\n\s*\n", re.sub(r"(?m)#.*$", "#", files.read(path)))
        return [stanza for stanza in stanzas if not re.search(r"(?im)^Enabled:\s*no", stanza)]

    return [path for path in lists() if any(re.search(pattern, entry) for entry in entries(path))]


def store_login(url: str) -> str:
    """Put the URL's login into a file of root's, where apt looks for it. Return the URL without it."""
    bare, user, password = redaction.split_login(url)
    if user:
        line = f"machine {bare.rstrip('/')} login {user}" + (f" password {password}" if password else "")
        files.write(f"/etc/apt/auth.conf.d/gpubox-{files.digest(bare.rstrip('/'))}.conf", f"{line}\n", mode=0o600)
    return bare


def for_this_system(mirror: str) -> str:
    """Return the mirror's folder for this host. Mirrors keep /ubuntu, /debian and /debian-security side by side."""
    return re.sub(r"/(ubuntu|debian)$", f"/{distributions.current().family.name}", mirror)


def with_plain_urls(text: str) -> str:
    """Replace each name of a file of mirrors, as Debian's cloud images have, with the first URL in that file."""

    def first_url(reference: re.Match[str]) -> str:
        url = re.search(r"(?m)^https?://\S+", files.read(reference[1]))
        return url[0] if url else reference[0]

    return re.sub(r"mirror\+file:(\S+)", first_url, text)


def mirrored(text: str, mirror: str) -> str:
    archive = distributions.current().family.archive
    changed, count = re.subn(rf"(?m)^([^#\n]*?){archive}", lambda found: found[1] + mirror, with_plain_urls(text))
    return changed if count else text


def use_mirror(mirror: str) -> None:
    """Point the system's own entries at the mirror. The originals stay beside them."""
    migrate.hide_apt_logins(store_login)
    mirror = store_login(mirror)
    if not lists_naming(re.escape(mirror)):
        restore()  # from another mirror
    for path in lists():
        now = files.read(path)
        kept = Path(f"{path}{BACKUP_SUFFIX}")
        if mirrored(now, mirror) != now:
            if kept.exists() and files.read(kept) != now:
                kept.rename(f"{files.aside_name(kept)}.orig")
            mode = path.stat().st_mode & 0o777  # a list with a login may be closed to others
            files.write(kept, path.read_bytes(), mode)
            files.write(path, mirrored(now, mirror), mode)
            meter.note(f"apt now uses {mirror}; the original list is kept as {kept}")
    if not lists_naming(re.escape(mirror)):
        meter.note("network.apt_mirror is not used, since apt's lists already name another mirror")


def restore() -> bool:
    """Put the original lists back, and say whether there were any."""
    swapped = [path for path in lists() if Path(f"{path}{BACKUP_SUFFIX}").exists()]
    for path in swapped:
        path.replace(f"{path}.gpubox-mirror.bak")
        Path(f"{path}{BACKUP_SUFFIX}").replace(path)
    return bool(swapped)
