"""What passes between the owner's machine and the service, beside `messages`."""

from pydantic import ConfigDict, Field

from hitch.values import Value

# In either direction, as JSON. A file's bytes grow by a third in it.
MAX_BODY_BYTES = 48 * 1024 * 1024


class Preferences(Value):
    """Sent ahead of every call, so that nothing of the owner's has to be mounted."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    idle_minutes: float = Field(gt=0)
    # The owner's selectors.yaml.
    selectors: bytes | None = None
    # Counts when Chromium starts. It may hold a password.
    proxy: str | None = Field(default=None, repr=False)


class Failure(Value):
    code: str
    message: str
    hint: str


class Ticket(Value):
    # The host puts it into an address, and trusts nothing that the container says.
    secret: str = Field(pattern=r"^[A-Za-z0-9_-]{43}$")
    seconds: int
