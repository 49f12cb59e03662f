"""Makes secrets, and remembers short-lived ones. Only a secret's SHA-256 is ever kept."""

import hashlib
import secrets
from collections.abc import Callable

Clock = Callable[[], float]


def new_secret(prefix: str) -> str:
    """Returns a random secret. Its prefix lets a scanner, or a person, tell what has leaked."""
    return prefix + secrets.token_urlsafe(32)


def hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


class ExpiringSecrets:
    """Issues secrets that last `seconds`, in memory. One more than `limit` ends the oldest."""

    def __init__(self, prefix: str, seconds: int, limit: int, clock: Clock) -> None:
        self._prefix = prefix
        self._seconds = seconds
        self._limit = limit
        self._clock = clock
        self._expiries: dict[str, float] = {}

    def issue(self) -> str:
        secret = new_secret(self._prefix)
        self._expiries[hash_secret(secret)] = self._clock() + self._seconds
        if len(self._expiries) > self._limit:
            del self._expiries[next(iter(self._expiries))]
        return secret

    def is_valid(self, secret: str) -> bool:
        return self._clock() < self._expiries.get(hash_secret(secret), 0)

    def spend(self, secret: str) -> bool:
        """Ends the secret, and returns whether it was valid."""
        return self._clock() < self._expiries.pop(hash_secret(secret), 0)
