"""What a tool's function says of itself, for the bridge and the control plane alike."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar, get_type_hints

_Arguments = TypeVar("_Arguments")


@dataclass(frozen=True)
class ToolFunction(Generic[_Arguments]):
    function: Callable[..., Any]

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def description(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split())

    @cached_property
    def arguments(self) -> type[_Arguments]:
        model: type[_Arguments] = get_type_hints(self.function)["arguments"]
        return model
