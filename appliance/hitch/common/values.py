"""Defines the base class of every value that is stored or sent."""

from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

_T = TypeVar("_T")
# A field that is left out of the JSON when it is None.
Omissible = Annotated[_T | None, Field(exclude_if=lambda value: value is None)]


class Value(BaseModel):
    """Frozen, snake_case in Python and camelCase in JSON."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        # Compiled at its first use: most commands need few of the values that they import.
        defer_build=True,
    )
