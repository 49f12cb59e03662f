"""How secrets are made, and the only form in which they are stored."""

import hashlib
import secrets


def mint(prefix: str) -> str:
    """The prefix lets a secret scanner, or a person, tell what has leaked."""
    return prefix + secrets.token_urlsafe(32)


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
