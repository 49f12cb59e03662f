"""One request to the browser's service. What comes back has been near pages, and is checked."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from hitch.browser.service_messages import MAX_BODY_BYTES, Failure
from hitch.errors import Code, HitchError
from hitch.values import Value

T = TypeVar("T")
_SEE_LOGS = "See `hitch logs`. After `hitch stop`, the next call starts it afresh."


class Cut(Exception):
    """The service is not there yet, or went before it had answered."""


@dataclass(frozen=True)
class Line:
    port: int
    token: str = field(repr=False)

    def ask(
        self, route: str, body: Value | Mapping[str, object], result: type[T], seconds: float
    ) -> T:
        status, untrusted = self._post(route, TypeAdapter(object).dump_json(body), seconds)
        try:
            if status == 200:
                return TypeAdapter(result).validate_json(untrusted)
            failure = Failure.model_validate_json(untrusted)
        except ValidationError as error:
            message = f"The browser's answer cannot be read (status {status})."
            raise HitchError(Code.DRIVER_FAILED, message, _SEE_LOGS) from error
        code = Code.__members__.get(failure.code, Code.DRIVER_FAILED)
        raise HitchError(code, failure.message, failure.hint)

    def _post(self, route: str, body: bytes, seconds: float) -> tuple[int, bytes]:
        if len(body) > MAX_BODY_BYTES:
            message = f"The browser takes at most {MAX_BODY_BYTES // 2**20} MiB at once, encoded."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "Attach less.")
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            # http.client knows no proxies and follows no redirects, so the token goes only here.
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=seconds)) as connection:
                connection.request("POST", f"/{route}", body, headers)
                response = connection.getresponse()
                content = response.read(MAX_BODY_BYTES)
        except TimeoutError as error:
            message = f"The browser did not answer in {seconds:.0f} s."
            raise HitchError(Code.DRIVER_FAILED, message, _SEE_LOGS) from error
        except (OSError, HTTPException) as error:
            raise Cut from error
        if response.length and len(content) < MAX_BODY_BYTES:
            raise Cut
        return response.status, content
