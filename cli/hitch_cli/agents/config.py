"""An agent's configuration file. An edit counts only if it changes hitch's entry and no more."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from tomlkit.exceptions import TOMLKitError

from hitch.errors import Code, HitchError
from hitch_cli.agents import files, jsonc, toml

MAX_BYTES = 1024 * 1024
_BOM = "\ufeff"
_UNREADABLE = (ValueError, TOMLKitError, RecursionError)


@dataclass(frozen=True)
class Config:
    path: Path
    # The keys that lead to hitch's entry.
    keys: tuple[str, ...]
    # As the file was read. Empty if there was none.
    original: bytes
    text: str

    @classmethod
    def read(cls, path: Path, keys: tuple[str, ...]) -> Self:
        if path.exists() and (not path.is_file() or path.stat().st_size > MAX_BYTES):
            raise _invalid(path, "it is not a plain file of at most 1 MiB")
        original = _content(path)
        try:
            config = cls(path, keys, original, original.decode("utf-8-sig"))
            config._levels()
        except UnicodeDecodeError as error:
            line = original.count(b"\n", 0, error.start) + 1
            raise _invalid(path, f"line {line} is not UTF-8") from error
        except _UNREADABLE as error:
            raise _invalid(path, str(error)) from error
        return config

    @property
    def entry(self) -> Any:
        return self._levels()[-1].get(self.keys[-1])

    @property
    def missing_levels(self) -> int:
        """How many of the tables above the entry `with_entry` has to make."""
        levels = zip(self._levels(), self.keys[:-1], strict=False)
        return sum(key not in level for level, key in levels)

    @property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    def with_entry(self, entry: dict[str, Any]) -> Self:
        add = toml.add if self.is_toml else jsonc.add
        return self._checked(add(self.text, self.keys, entry, self.newline), entry)

    def without_entry(self, made_levels: int) -> Self:
        remove = toml.remove if self.is_toml else jsonc.remove
        return self._checked(remove(self.text, self.keys, made_levels), None)

    @property
    def is_toml(self) -> bool:
        return self.path.suffix == ".toml"

    def save(self) -> None:
        mark = _BOM if self.original.startswith(_BOM.encode()) else ""
        content = (mark + self.text).encode()
        if content == self.original:
            return
        # Renaming over it would succeed, against the wish of whoever made it read-only.
        if self.path.exists() and not os.access(self.path, os.W_OK):
            hint = "Make it writable, and run this again."
            raise HitchError(Code.WRITE_FAILED, f"{self.path} is read-only.", hint)
        if _content(self.path) != self.original:
            raise HitchError(Code.CONFLICT, f"{self.path} changed meanwhile.", "Run this again.")
        files.replace(self.path, content)

    def _levels(self) -> list[dict[str, Any]]:
        """The whole document, then each table down to that of the servers."""
        levels = [(toml.parse if self.is_toml else jsonc.parse)(self.text)]
        while isinstance(levels[-1], dict):
            if len(levels) > len(self.keys):
                return levels[:-1]
            levels.append(levels[-1].get(self.keys[len(levels) - 1], {}))
        where = ".".join(self.keys[: len(levels) - 1]) or "the top level"
        raise ValueError(f"{where} does not hold keys and values")

    def _rest(self) -> str:
        """All but the entry. As text, since a NaN does not equal itself."""
        levels = self._levels()
        for level, key in reversed(list(zip(levels, self.keys, strict=True))):
            if level is levels[-1] or not level.get(key):
                level.pop(key, None)
        return json.dumps(levels[0], sort_keys=True, default=str)

    def _checked(self, text: str, entry: object) -> Self:
        edited = replace(self, text=text)
        try:
            is_exact = edited.entry == entry and edited._rest() == self._rest()
        except _UNREADABLE:
            is_exact = False
        if not is_exact:
            servers = ".".join(self.keys[:-1])
            reason = f"{servers} is written in a form that hitch cannot edit safely"
            form = f"as [{servers}.NAME] tables" if self.is_toml else "once each"
            raise _invalid(self.path, reason, f"Write the servers {form}, and run this again.")
        return edited


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _invalid(path: Path, reason: str, hint: str = "Mend it, and run this again.") -> HitchError:
    message = f"{path} was left alone: {reason.rstrip('.')}."
    return HitchError(Code.AGENT_CONFIG_INVALID, message, hint)
