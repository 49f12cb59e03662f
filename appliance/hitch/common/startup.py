"""MERGED: write one docstring for this file.

What the containers print.

What shortens the start of a process, which is nearly all imports.
"""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel


def configure_logging() -> None:
    # Libraries stay at WARNING: below that, Authlib writes whole tokens.
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("hitch").setLevel(logging.INFO)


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
