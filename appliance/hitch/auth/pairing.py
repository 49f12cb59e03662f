"""The pairing code: proof that the person at the consent page is the one at the terminal."""

import hmac
import re
import secrets
import textwrap
from enum import Enum, auto

from hitch.auth.credentials import digest
from hitch.auth.schema import Clock
from hitch.database import Database
from hitch.values import Value

# Without the characters that people confuse: I, L, O, 0 and 1.
ALPHABET = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"
LIFETIME = 5 * 60
LENGTH = 8
TRIES = 5

# A stranger could spoil every code with wrong tries, and so keep the owner from pairing. After
# a few in a row comes a code of 79 bits, which needs no limit on tries and cannot be spoiled.
SPOILED_LIMIT = 3
LONG_LENGTH = 16


class Pairing(Value):
    pairing_code: str
    expires_at: int  # epoch milliseconds


class Verdict(Enum):
    RIGHT = auto()
    WRONG = auto()
    NO_CODE = auto()


class PairingCodes:
    """At most one code is live, and it works once."""

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock

    def replace(self) -> Pairing:
        spoiled = self._spoiled_in_a_row()
        length, tries = (LENGTH, TRIES) if spoiled < SPOILED_LIMIT else (LONG_LENGTH, None)
        code = "".join(secrets.choice(ALPHABET) for _ in range(length))
        expires_at = self._clock() + LIFETIME
        self._database.rows(
            "REPLACE INTO pairing VALUES (1, ?, ?, ?, ?)", digest(code), expires_at, tries, spoiled
        )
        return Pairing(
            pairing_code="-".join(textwrap.wrap(code, 4)), expires_at=int(expires_at * 1000)
        )

    def attempt(self, typed: str) -> Verdict:
        expected = self._live_hash()
        if expected is None:
            return Verdict.NO_CODE
        if hmac.compare_digest(expected, digest(re.sub(r"[\W_]", "", typed.upper()))):
            self.cancel()
            return Verdict.RIGHT
        self._database.rows("UPDATE pairing SET tries_left = tries_left - 1 WHERE tries_left > 0")
        return Verdict.WRONG if self.is_live() else Verdict.NO_CODE

    def cancel(self) -> None:
        self._database.rows("DELETE FROM pairing")

    def is_live(self) -> bool:
        return self._live_hash() is not None

    def tries_left(self) -> int | None:
        """Returns None if there is no code, or if it has no limit."""
        rows = self._database.rows("SELECT tries_left FROM pairing")
        return rows[0]["tries_left"] if rows else None

    def _live_hash(self) -> str | None:
        rows = self._database.rows(
            "SELECT code_hash FROM pairing WHERE expires_at > ? AND tries_left IS NOT 0",
            self._clock(),
        )
        return rows[0]["code_hash"] if rows else None

    def _spoiled_in_a_row(self) -> int:
        rows = self._database.rows("SELECT spoiled_before + (tries_left IS 0) FROM pairing")
        return rows[0][0] if rows else 0
