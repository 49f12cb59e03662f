"""Finds the programs that the tools need. The image has them; a host with no engine may not."""

import shutil
from functools import cache
from typing import Literal

from hitch.common.errors import Code, HitchError

Program = Literal["git", "rg"]
PACKAGES: dict[Program, str] = {"git": "git", "rg": "ripgrep"}


@cache
def find_program(program: Program) -> str:
    if found := shutil.which(program):
        return found
    raise HitchError(
        Code.PROGRAM_MISSING,
        f"This needs {program}, which is not installed on the owner's machine.",
        f"The owner has to install {PACKAGES[program]}.",
    )
