"""Logins for package indexes, taken out of their addresses: installers write addresses down."""

import netrc
import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

# A shorter secret turns up in ordinary files by chance. It is looked for beside its user's name.
MIN_SECRET_CHARS = 12

_ADDRESS = re.compile(r"https?://[^\s,|]+")


class Logins:
    def __init__(self, home: Path) -> None:
        self._by_host: dict[str, tuple[str, str]] = {}
        self._secrets: set[str] = set()
        self._known: dict[str, tuple[str, str, str]] = {}
        with suppress(OSError, netrc.NetrcParseError, UnicodeError):
            self._known = netrc.netrc(home / ".netrc").hosts

    @property
    def netrc(self) -> str:
        """Only for the indexes: the owner's own file has logins for much else."""
        return "".join(
            f"machine {host} login {_quoted(user)} password {_quoted(password)}\n"
            for host, (user, password) in self._by_host.items()
        )

    @property
    def secrets(self) -> tuple[str, ...]:
        """Each in every spelling that a program may have written down, the longest first."""
        usable = (s for s in self._secrets if s.isprintable() and len(s) >= MIN_SECRET_CHARS // 2)
        return tuple(sorted(usable, key=len, reverse=True))

    def moved_out(self, text: str) -> str:
        """`text`, with the login of each address in it moved to `netrc`."""
        return _ADDRESS.sub(lambda found: self._bare(found[0]), text)

    def left_in(self, address: str) -> str:
        """For a program that takes a login nowhere else."""
        if login := login_of(address):
            self.remember(*login)
        return address

    def remember(self, user: str, password: str) -> None:
        self._secrets.update(_spellings(user, password))

    def remember_token(self, token: str) -> None:
        if len(token) >= MIN_SECRET_CHARS:
            self._secrets.add(token)

    def _bare(self, address: str) -> str:
        host, login = urlsplit(address).hostname or "", login_of(address)
        if not login and host in self._known:
            login = self._known[host][0], self._known[host][2]
        if login:
            self._by_host[host] = login
            self.remember(*login)
        return without_login(address)


def login_of(address: str) -> tuple[str, str] | None:
    parts = urlsplit(address)
    if parts.username is None:
        return None
    return unquote(parts.username), unquote(parts.password or "")


def without_login(address: str) -> str:
    parts = urlsplit(address)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def basic(user: str, password: str) -> str:
    return b64encode(f"{user}:{password}".encode()).decode()


def _spellings(user: str, password: str) -> Iterator[str]:
    yield basic(user, password)
    # With no password, the name is the token.
    secret = password or user
    for spelt in (secret, quote(secret, safe="")):
        yield spelt if len(secret) >= MIN_SECRET_CHARS else f"{quote(user, safe='')}:{spelt}@"


def _quoted(word: str) -> str:
    """Only where it has to be, as not every reader knows quotes."""
    if re.fullmatch(r'[^\s"\\#]+', word):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'
