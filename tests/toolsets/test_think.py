import re

from hitch.tools.capabilities import load_toolset
from support.local import Tools, with_toolsets


def test_each_worksheet_is_its_own_and_says_that_no_model_runs(tmp_path, root):
    tools = Tools(tmp_path / "state", root, policy=with_toolsets("think", policy="readonly"))
    aids = {each.name: each for each in load_toolset("think").capabilities}
    sheets = {name: tools(name, problem="{x} is slow", ideas=["Cache"]) for name in aids}
    assert len({str(sheet["steps"]) for sheet in sheets.values()}) == 13
    for name, sheet in sheets.items():
        assert "No model runs" in aids[name].description
        assert (sheet["problem"], sheet["ideas"]) == ("{x} is slow", ["Cache"])
        assert set(re.findall(r"think_\w+", str(sheet))) <= set(aids)
    assert tools.error("think_challenge_idea", problem=" ")["error"] == "INVALID_ARGUMENTS"
    assert tools.error("think_challenge_idea", problem="\0" * 4000)["error"] == "TOO_LARGE"
