"""The OAuth errors that Authlib does not have."""

from authlib.oauth2 import OAuth2Error


class InvalidTargetError(OAuth2Error):
    """RFC 8707."""

    error = "invalid_target"
    description = "The resource is not the one that this address serves."


class SlowDownError(OAuth2Error):
    error = "slow_down"
    description = "Too many requests. Try again in a minute."
    status_code = 429

    def get_headers(self) -> list[tuple[str, str]]:
        return [*super().get_headers(), ("Retry-After", "60")]
