"""Editing a memory in the owner's editor. A draft that was not saved is never removed."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.toolsets.memory import names
from hitch.toolsets.memory.memory import require_size
from hitch_cli.memory.remote import Remote, problems


def edit(remote: Remote, memory_id: str, as_json: bool) -> bool:
    """Whether it changed."""
    before = remote.read(names.checked(memory_id))
    folder = Path(tempfile.mkdtemp(prefix="hitch-memory-"))
    draft = folder / f"{memory_id}{names.SUFFIX}"
    draft.parent.mkdir(exist_ok=True)
    draft.write_bytes(before)
    try:
        _run_editor(draft, as_json)
        if is_changed := (after := draft.read_bytes()) != before:
            digest = hashlib.sha256(before).hexdigest()
            done = remote.save([(memory_id, require_size(after))], replaces=digest)
            if done["refused"]:
                raise HitchError(Code.WRITE_FAILED, problems(done["refused"]), "")
    except KeyboardInterrupt as error:
        raise HitchError(Code.INTERRUPTED, "Interrupted.", _kept(remote, folder, draft)) from error
    except HitchError as error:
        message = f"Nothing was saved. {error.message}"
        raise HitchError(error.code, message, _kept(remote, folder, draft)) from error
    shutil.rmtree(folder)
    return is_changed


def _run_editor(draft: Path, as_json: bool) -> None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    # As git does it: the variable is shell text, and the file's name never is.
    command = ["sh", "-c", f'{editor} "$1"', "sh", str(draft)]
    if code := subprocess.run(command, stdout=sys.stderr if as_json else None).returncode:
        raise HitchError(Code.INTERRUPTED, f"The editor, {editor}, ended with {code}.", "")


def _kept(remote: Remote, folder: Path, draft: Path) -> str:
    where = [word for root in remote.selector.values() for word in ("-w", root)]
    words = shlex.join([str(folder), "--force", *where])
    return f"Your text is in {draft}. When it is right, run: hitch memory import {words}"
