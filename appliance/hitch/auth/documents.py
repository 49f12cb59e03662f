"""Client ID metadata documents: the client's id is a URL, which a stranger chooses."""

import re
from collections import Counter

from pydantic import ValidationError

from hitch.auth.clients import Client, Metadata, described
from hitch.auth.refusals import NoDocumentError, SlowDownError
from hitch.auth.schema import Clock

URL_LENGTH = 256
FRESH_SECONDS = 5 * 60
FETCHES_PER_MINUTE = 10

# Far narrower than a URL, so that no parser can find another host in it, or another path:
# no user, query, fragment or escape, and no segment that starts with a dot.
URL = re.compile(r"https://(?P<host>[a-z0-9.-]+(?::[0-9]{1,5})?)(?:/[\w~-][\w.~-]*)+", re.ASCII)


class Document(Metadata):
    """The singular `token_endpoint_auth_method` is not read.

    ChatGPT gives `private_key_jwt` there, yet uses whichever of this list the server offers.
    """

    client_id: str
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("none",)


def is_url(client_id: str) -> bool:
    """No id that hitch makes has a colon."""
    return ":" in client_id


def publisher(client_id: str) -> str | None:
    found = URL.fullmatch(client_id) if len(client_id) <= URL_LENGTH else None
    return found["host"] if found else None


def parse(url: str, untrusted_json: bytes) -> Client:
    try:
        document = Document.model_validate_json(untrusted_json)
    except ValidationError:
        raise NoDocumentError("it is not JSON that describes a client") from None
    if document.client_id != url:
        raise NoDocumentError("its client_id is not its own address")
    if "none" not in document.token_endpoint_auth_methods_supported:
        raise NoDocumentError("its client cannot work as a public one")
    return described(url, document)


class Allowance:
    """Fetches in this minute of the clock, failed ones too. For one thread."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._minute = 0
        self._spent: Counter[str | None] = Counter()

    def spend(self, paired_client: str | None) -> None:
        """Strangers share one allowance, so they cannot use up that of a paired client."""
        minute = int(self._clock() // 60)
        if minute != self._minute:
            self._minute, self._spent = minute, Counter()
        if self._spent[paired_client] >= FETCHES_PER_MINUTE:
            raise SlowDownError()
        self._spent[paired_client] += 1
