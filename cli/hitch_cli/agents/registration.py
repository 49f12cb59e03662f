"""Adding hitch's server and skill to one agent, and taking them back."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch_cli.agents import entry, files, receipt, skill
from hitch_cli.agents.config import Config
from hitch_cli.agents.known import Agent
from hitch_cli.agents.receipt import Receipt

# OpenCode itself rewrites a file that names no schema.
_SEEDS = {
    "opencode": '{\n  "$schema": "https://opencode.ai/config.json"\n}\n',
    "zcode": "{\n}\n",
}


def config_of(agent: Agent) -> Config:
    """The file that has an entry of hitch's name, or else the one in which it would go."""
    configs = [Config.read(path, (*agent.servers, entry.NAME)) for path in agent.configs]
    return min(configs, key=lambda config: (config.entry is None, not config.path.exists()))


def is_ours(agent: Agent, config: Config) -> bool:
    return receipt.path(agent).exists() and entry.starts_control_plane(config.entry)


def install(agent: Agent) -> None:
    config, earlier = config_of(agent), receipt.read(agent)
    if config.entry is not None and not is_ours(agent, config):
        raise HitchError(
            Code.CONFLICT,
            f"{config.path} has a server named {entry.NAME} that hitch did not put there.",
            "Rename or delete it, and run this again.",
        )
    config, record = _edited(agent, config, earlier or Receipt())
    needs_skill = skill.state(agent, record) in ("absent", "outdated")
    made = files.missing(config.path, skill.path(agent).parent)
    record = record.model_copy(update={"made": record.made | made})
    try:
        config.path.parent.mkdir(parents=True, exist_ok=True)
        # First, so that an interrupted installation can be finished or removed.
        receipt.write(agent, record)
        config.save()
    except (HitchError, OSError):
        if not earlier:
            with suppress(OSError):
                _tidy(agent, config.path, record)
        raise
    if needs_skill:
        skill.path(agent).parent.mkdir(parents=True, exist_ok=True)
        files.replace(skill.path(agent), skill.SOURCE.read_bytes())
        receipt.write(agent, record.model_copy(update={"skill_sha256": skill.sha256(skill.SOURCE)}))


def remove(agent: Agent) -> None:
    if (record := receipt.read(agent)) is None:
        return
    config = config_of(agent)
    if is_ours(agent, config):
        config = config.without_entry(record.made_levels)
        if config.text.endswith(record.seed) and not config.text.removesuffix(record.seed).strip():
            config = replace(config, text=config.text.removesuffix(record.seed))
        config.save()
    if skill.state(agent, record) in ("current", "outdated"):
        skill.path(agent).unlink()
    _tidy(agent, config.path, record)


def _edited(agent: Agent, config: Config, record: Receipt) -> tuple[Config, Receipt]:
    wanted = entry.wanted(agent, config.entry or {})
    if config.entry == wanted:
        return config, record
    if config.entry is not None:
        return config.without_entry(0).with_entry(wanted), record
    seed = "" if config.text.strip() else _SEEDS.get(agent.name, "").replace("\n", config.newline)
    config = replace(config, text=config.text + seed)
    record = record.model_copy(update={"seed": seed, "made_levels": config.missing_levels})
    return config.with_entry(wanted), record


def _tidy(agent: Agent, config: Path, record: Receipt) -> None:
    receipt.path(agent).unlink(missing_ok=True)
    # Whatever a receipt says, only these can be hitch's.
    files.remove_empty(record.made & {config, *config.parents, *skill.path(agent).parents})
