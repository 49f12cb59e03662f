"""Everything that has a say in the policy, and what comes of it."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hitch.policy import ceiling, load
from hitch.policy.ceiling import Ceiling, Clamp
from hitch.policy.schema import Policy, Tier, Toolset
from hitch.policy.sheet import Sheet
from hitch_cli.instance import Config


@dataclass(frozen=True)
class Sources:
    # The built-in files, then the owner's if there is one.
    sheets: Sequence[Sheet]
    mode: Tier | None
    home: Path
    ceilings: Sequence[Ceiling]
    policy: Policy
    clamps: Sequence[Clamp]

    @classmethod
    def of(cls, config: Config) -> Self:
        choice, team = config.policy or load.DEFAULT, ceiling.files(config.team_policy)
        return cls.read(choice, Path.home(), team, config.mode, config.toolsets)

    @classmethod
    def read(
        cls,
        choice: str,
        home: Path,
        team: Sequence[Path],
        mode: Tier | None = None,
        toolsets: Sequence[Toolset] = (),
    ) -> Self:
        ceilings, sheets = [Ceiling.read(file) for file in team], load.sheets(choice)
        own = load.owner_policy(sheets, mode, home)
        for sheet in (*sheets, *(each.sheet for each in ceilings)):
            _check_tools(sheet)
        # Flags first: the ceilings have the last word.
        own = own.model_copy(update={"toolsets": tuple(sorted({*own.toolsets, *toolsets}))})
        return cls(sheets, mode, home, ceilings, *ceiling.under(own, ceilings))

    def place(self, key: str) -> str:
        """Every file and line that states `key`."""
        sheets, location = (*self.sheets, *(each.sheet for each in self.ceilings)), key.split(".")
        stating = (sheet for sheet in sheets if sheet.get(*location) is not None)
        return " and ".join(f"{sheet.file}, line {sheet.line(location)}" for sheet in stating)


def tool_names() -> list[str]:
    # Slow to import, and most policies name no tool.
    from hitch.tools.capabilities import GROUPS, capabilities
    from hitch.tools.dispatch import BY_NAME

    return [*BY_NAME, *(tool.name for tool in capabilities(GROUPS))]


def _is_core(name: str) -> bool:
    """Which spares importing every toolset."""
    from hitch.tools.dispatch import BY_NAME

    return name in BY_NAME


def _check_tools(sheet: Sheet) -> None:
    """A misspelt `deny` would leave the tool allowed."""
    for name in sheet.get("tools") or ():
        if not _is_core(name) and name not in (names := tool_names()):
            (nearest,) = difflib.get_close_matches(name, names, n=1, cutoff=0)
            problem = f"unknown tool {name!r}; did you mean {nearest!r}?"
            raise sheet.invalid(["tools", name], problem)
