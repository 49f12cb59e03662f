import re

import yaml

from hitch_cli.agents import programs
from hitch_cli.agents.consult.server import TOOLS
from hitch_cli.agents.install import receipts

TEXT = receipts.SKILL_SOURCE.read_text()


def test_the_front_matter_names_the_skill_as_its_folder_does():
    front = yaml.safe_load(TEXT.split("---\n")[1])
    assert front["name"] == receipts.skill_path(programs.all_agents()[0]).parent.name
    assert "@chatgpt" in front["description"]


def test_it_names_every_tool_and_no_other():
    assert set(re.findall(r"\b(?:hitch|gpt)_\w+", TEXT)) == {tool.name for tool in TOOLS}
