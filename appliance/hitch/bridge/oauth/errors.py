"""The OAuth errors that Authlib does not have."""

from authlib.oauth2 import OAuth2Error


class InvalidTargetError(OAuth2Error):
    """The request names another resource (RFC 8707)."""

    error = "invalid_target"
    description = "The resource is not the one that this address serves."


class UnlistedClientError(OAuth2Error):
    error = "invalid_client"
    description = (
        "The client's id is not a plain https address on a host that the policy lists "
        "in oauth.metadata_hosts."
    )


class NoDocumentError(OAuth2Error):
    error = "invalid_client"

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"The client's metadata document cannot be used: {reason}. "
            "With `oauth: {metadata_hosts: []}` in the policy, clients register instead."
        )


class SlowDownError(OAuth2Error):
    error = "slow_down"
    description = "Too many requests. Try again in a minute."
    status_code = 429

    def get_headers(self) -> list[tuple[str, str]]:
        return [*super().get_headers(), ("Retry-After", "60")]


class AlreadyConnectedError(OAuth2Error):
    error = "already_connected"
    description = "This form was sent twice. The first one made the connection."
    status_code = 410


class AuditUnavailableError(OAuth2Error):
    error = "temporarily_unavailable"
    description = "Nothing was granted, since hitch's audit log cannot be written."
    status_code = 503
