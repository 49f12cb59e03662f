"""Finds the programs that the tools need. The image has them; a host with no engine may not."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def require_folder(folder: str) -> Iterator[None]:
    """Explains a failure to enter or list `folder`, which may have moved since it was checked."""
    try:
        yield
    except OSError as error:
        if error.filename != folder:
            raise
        if isinstance(error, PermissionError):
            message = "The file system does not let the owner's account open the folder."
            raise HitchError(Code.PERMISSION_DENIED, message, "Tell the owner.") from error
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        message = "The folder was moved or removed during the call."
        hint = "Call again, or find it with list_directory."
        raise HitchError(Code.FILE_NOT_FOUND, message, hint) from error
