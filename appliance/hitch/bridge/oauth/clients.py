"""Stores the OAuth clients. Anyone may register (RFC 7591), which by itself grants nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from authlib.oauth2.rfc6749 import ClientMixin
from authlib.oauth2.rfc7591 import InvalidClientMetadataError, InvalidRedirectURIError
from pydantic import BaseModel, ValidationError

from hitch.bridge.oauth import scoping
from hitch.bridge.oauth.errors import SlowDownError
from hitch.common.credentials import Clock, new_secret
from hitch.common.database import Database

GRANT_TYPES = ("authorization_code", "refresh_token")
MAX_NAME_CHARS = 60
MAX_REDIRECT_URIS = 8
MAX_REDIRECT_URI_CHARS = 512

# Counted over all callers, since their IP addresses prove nothing. A full table drops its oldest
# unpaired client, so even in a flood a new client has a quarter of an hour to be paired.
REGISTRATIONS_PER_MINUTE = 60
MAX_UNPAIRED_CLIENTS = 1000

# Far narrower than a URL, so that the browser and the consent page cannot disagree about the
# host, and so that the origin is safe inside a Content-Security-Policy.
REDIRECT_URI = re.compile(
    r"""
    (?: https://[a-z0-9-]+(?:\.[a-z0-9-]+)* | http://(?:localhost|127\.0\.0\.1) )
    (?: :[0-9]{1,5} )?
    (?: [/?][\w.~%!$&'()*+,;=:@/?-]* )?
    """,
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True)
class OAuthClient(ClientMixin):
    """A public client: it has no secret, and PKCE binds each code to the caller."""

    id: str
    name: str
    redirect_uris: tuple[str, ...]

    def get_client_id(self) -> str:
        return self.id

    def get_default_redirect_uri(self) -> str | None:
        return self.redirect_uris[0] if len(self.redirect_uris) == 1 else None

    def get_allowed_scope(self, scope: str | None) -> str:
        return scoping.grantable_scope(scope)

    def check_redirect_uri(self, redirect_uri: str) -> bool:
        return redirect_uri in self.redirect_uris

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return method == "none"

    def check_response_type(self, response_type: str) -> bool:
        return response_type == "code"

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type in GRANT_TYPES


# Holds the tokens that the owner mints. With no redirect, it can never reach the consent page.
OWNER_TOKEN_CLIENT = OAuthClient("hitch-token", "hitch token", ())


class ClientMetadata(BaseModel):
    """The fields that are read from a registration. The server chooses and returns the rest."""

    client_name: str | None = None
    redirect_uris: tuple[str, ...] = ()


class ClientStore:
    def __init__(
        self, database: Database, clock: Clock, hosts: Sequence[str] | None = None
    ) -> None:
        self._database = database
        self._clock = clock
        self._hosts = hosts

    def permits(self, redirect_uris: Sequence[str]) -> bool:
        """Returns whether the policy allows the hosts of these redirect URIs.

        It is checked at each use, so a client that is older than the policy is refused, but not
        forgotten.
        """
        hosts = self._hosts
        return hosts is None or all(urlsplit(uri).hostname in hosts for uri in redirect_uris)

    def register(self, untrusted_json: bytes) -> OAuthClient:
        try:
            metadata = ClientMetadata.model_validate_json(untrusted_json)
        except ValidationError:
            raise InvalidClientMetadataError(
                "Send a JSON object with a list 'redirect_uris' and a string 'client_name'."
            ) from None
        client = client_from_metadata(new_secret("c2c_client_"), metadata)
        self._check_rate()
        self.save(client)
        return client

    def save(self, client: OAuthClient) -> None:
        """Adds or updates the client. A known one keeps its grants."""
        if not self.permits(client.redirect_uris):
            raise InvalidRedirectURIError("Policy (oauth.redirect_hosts) does not list this host.")
        self._database.rows(
            """INSERT INTO clients (id, name, redirect_uris, registered_at) VALUES (?, ?, ?, ?)
            ON CONFLICT (id) DO UPDATE SET name = excluded.name,
                redirect_uris = excluded.redirect_uris, registered_at = excluded.registered_at""",
            client.id,
            client.name,
            " ".join(client.redirect_uris),
            self._clock(),
        )
        self._drop_oldest_unpaired()

    def find(self, client_id: str) -> OAuthClient | None:
        for row in self._database.rows("SELECT * FROM clients WHERE id = ?", client_id):
            if self.permits(uris := tuple(row["redirect_uris"].split())):
                return OAuthClient(row["id"], row["name"], uris)
        return None

    def was_saved_within(self, client_id: str, seconds: int) -> bool:
        now = self._clock()
        query = "SELECT 1 FROM clients WHERE id = ? AND registered_at BETWEEN ? AND ?"
        return bool(self._database.rows(query, client_id, now - seconds, now))

    def is_paired(self, client_id: str) -> bool:
        return bool(self._database.rows("SELECT 1 FROM clients WHERE id = ? AND paired", client_id))

    def mark_paired(self, client: OAuthClient) -> None:
        """Keeps the client for good. ChatGPT registers only once, and cannot recover if dropped."""
        self._database.rows("UPDATE clients SET paired = 1 WHERE id = ?", client.id)

    def count_paired(self) -> int:
        query = "SELECT count(*) FROM clients WHERE paired AND id != ?"
        return int(self._database.rows(query, OWNER_TOKEN_CLIENT.id)[0][0])

    def remove(self, client: OAuthClient) -> None:
        """Removes the client with its grants and tokens."""
        self._database.rows("DELETE FROM clients WHERE id = ?", client.id)

    def remove_if_unused(self, client_id: str) -> None:
        query = "DELETE FROM clients WHERE id = ? AND id NOT IN (SELECT client_id FROM grants)"
        self._database.rows(query, client_id)

    def remove_all(self) -> None:
        """Removes every client with its grants and tokens."""
        self._database.rows("DELETE FROM clients")

    def _check_rate(self) -> None:
        now = self._clock()
        [(recent,)] = self._database.rows(
            "SELECT count(*) FROM clients WHERE registered_at BETWEEN ? AND ?", now - 60, now
        )
        if recent >= REGISTRATIONS_PER_MINUTE:
            raise SlowDownError()

    def _drop_oldest_unpaired(self) -> None:
        self._database.rows(
            """DELETE FROM clients WHERE rowid IN (
                SELECT rowid FROM clients WHERE NOT paired ORDER BY rowid DESC LIMIT -1 OFFSET ?
            )""",
            MAX_UNPAIRED_CLIENTS,
        )


def client_from_metadata(client_id: str, metadata: ClientMetadata) -> OAuthClient:
    uris = metadata.redirect_uris
    if not (1 <= len(uris) <= MAX_REDIRECT_URIS and all(map(_is_redirect_uri, uris))):
        raise InvalidRedirectURIError(
            f"Give 1 to {MAX_REDIRECT_URIS} URIs of up to {MAX_REDIRECT_URI_CHARS} characters: "
            "https, or http on localhost or 127.0.0.1, with no user name and no fragment."
        )
    return OAuthClient(client_id, _sanitize_name(metadata.client_name or ""), uris)


def _is_redirect_uri(uri: str) -> bool:
    return len(uri) <= MAX_REDIRECT_URI_CHARS and REDIRECT_URI.fullmatch(uri) is not None


def _sanitize_name(name: str) -> str:
    """Returns one short line for a page, log or terminal, with control characters escaped."""
    line = " ".join(name.split())
    visible = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:MAX_NAME_CHARS])
    return visible[:MAX_NAME_CHARS] or "Unnamed client"
