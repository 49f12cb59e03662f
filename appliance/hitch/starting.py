"""What shortens the start of a process, which is nearly all imports."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel


@contextmanager
def lean_imports() -> Iterator[None]:
    # MCP's SDK and FastAPI define hundreds of models that hitch never uses. This way each is
    # compiled at its first use, and checks just the same.
    BaseModel.model_config["defer_build"] = True
    # What the imports make lives for good. Looking through it for garbage only costs time.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
