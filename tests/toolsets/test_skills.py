import shutil

import pytest

from hitch.common.errors import HitchError
from hitch.policy.settings import ReadOnlyMount
from hitch.toolsets.skills import catalog, ranking
from support.lending import Lender, skill
from support.local import Tools
from support.trees import SECRET, write

ON = "toolsets: [skills]\n"
LENT = ON + "skills: {folders: [~/.claude/skills]}\n"
SOME = {
    "pdf": ("Extract text and tables from PDF files, and fill in forms.", "Use pdfplumber."),
    "release": ("Publish a new version to the registry.", "Run the tests. Tag. Write a changelog."),
    "migrations": ("Change the database schema safely.", "Add a column, then run the tests."),
    "testing": ("Write and repair unit tests.", "Find flaky tests. Mock no database."),
    "translate": ("翻译文档", "保持格式"),
}
BOMB = "a: &a [x, x]\n" + "".join(
    f"{b}: &{b} [{f'*{a}, ' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.fixture
def owner(tmp_path, root, monkeypatch):
    return Lender(tmp_path, root, monkeypatch)


@pytest.fixture
def tools(owner):
    return owner.tools(ON)


def put(folder, *ids):
    return write(folder, {f"{id_}/SKILL.md": skill(id_.split("/")[-1], id_) for id_ in ids})


def ids(tools, name="list", **arguments):
    return [each["id"] for each in tools(f"skills_skill_{name}", **arguments)["skills"]]


def problems(tools):
    return {each["id"]: each["cause"] for each in tools("skills_skill_list").get("problems", ())}


def test_skills_are_found_in_each_usual_place(tools, root):
    found = [f"{place}/s{n}" for n, place in enumerate(catalog.SKILL_FOLDERS)] + ["skills/web/deep"]
    put(root, *found, "skills/s5/example", "other/x", "app/.claude/skills/own")
    assert ids(tools) == found
    assert ids(tools, project="app") == ["app/.claude/skills/own", *found]
    assert "Do it." in tools("skills_skill_read", name="app/.claude/skills/own")["content"]
    assert tools.error("skills_skill_read", name="own")["error"] == "NOT_FOUND"


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_front_matter_is_yaml_however_it_was_saved(tools, root, codec):
    text = '--- \nname: 010\nx: &x [1]\ny: *x\ndescription: >\n  One: "é"\n  and two.\n---'
    write(root, {"skills/a/SKILL.md": text.replace("\n", "\r\n").encode(codec)})
    (found,) = tools("skills_skill_list")["skills"]
    assert (found["name"], found["description"]) == ("010", 'One: "é" and two.')


def test_a_broken_skill_is_named_with_its_cause_and_hides_no_other(tools, root):
    broken = {
        "does not start with": "# Title",
        "no line of ---": "---\nname: a\n",
        "line 3 is not YAML": skill("a", "Use when: asked"),
        "no `description`": "---\nname: a\n---\n",
        "line 3 is not text": skill("a", "[x]"),
        "has no keys": "---\n---\n",
        "aliases give more": f"---\n{BOMB}description: a\n---\n",
        "nested too deeply": skill("a", "\n" + "- " * 2000),
        "YAML forbids": skill("a", "\1"),
        "name is longer": skill("a" * 201, "a"),
        "binary": b"\0",
    }
    write(root, {f"skills/b{n}/SKILL.md": text for n, text in enumerate(broken.values())})
    write(root, {"skills/fine/SKILL.md": '---\ndescription: "\\ud83d \\0"\n---\n'})
    causes = problems(tools)
    assert [cause for n, cause in enumerate(broken) if cause not in causes[f"skills/b{n}"]] == []
    assert ids(tools, "search", query="fine") == ["skills/fine"]
    assert "line 3 is not YAML" in tools.error("skills_skill_read", name="b2")["message"]


def test_two_skills_of_one_name_are_both_reachable(owner, root):
    put(root, "skills/x")
    put(owner.home, ".claude/skills/x")
    tools = owner.tools(LENT)
    both = ids(tools)
    assert both == [f"{owner.home}/.claude/skills/x", "skills/x"]
    assert ", ".join(both) in tools.error("skills_skill_read", name="X")["hint"]
    texts = tools("skills_skill_compose", names=[*both, both[0]])["skills"]
    assert [(t["source"], ".claude" in t["content"]) for t in texts] == [
        ("owner", True),
        ("project", False),
    ]


@pytest.mark.parametrize("whose", ["project", "owner"])
def test_a_read_stays_inside_one_skill(owner, root, whose):
    top = put(root if whose == "project" else owner.home / ".claude", "skills/a", "skills/b")
    write(top / "skills", {"a/ref/x.md": "inside", "a/.env": SECRET, "b/x.md": SECRET})
    a = top / "skills/a"
    links = {"in": "ref/x.md", "whole": a / "ref/x.md", "env": ".env", "sibling": "../b/x.md"}
    for name, target in (links | {"far": top / "skills/b/x.md", "up": ".."}).items():
        (a / name).symlink_to(target)
    tools = owner.tools(LENT)
    assert tools("skills_skill_read", name="a")["files"] == ["in", "whole", "ref/x.md"]
    for path in ("ref/x.md", "in", "whole", "ref/../in"):
        assert tools("skills_skill_read", name="a", path=path)["content"] == "inside"
    for path in ("../b/x.md", f"{top}/skills/b/x.md", "sibling", "far", "up/b/x.md", "/ref/x.md"):
        assert "leads out of the skill" in str(
            tools.error("skills_skill_read", name="a", path=path)
        )
    for path in (".env", "env"):
        assert "denied" in tools.error("skills_skill_read", name="a", path=path)["message"]
    for text in ("\0", "\ud83d", "a\0/skills/a", "../skills/a", "\ud83d/skills/a"):
        for arguments in ({"name": text}, {"name": "a", "path": text}):
            assert tools.error("skills_skill_read", **arguments)["error"] != "INTERNAL_ERROR"


def test_a_denied_skill_is_absent_also_behind_a_symlink(tools, root):
    put(root, "skills/a", "skills/b", "skills/c", "private/d")
    write(root, {".c2cignore": "skills/a/\nskills/b/SKILL.md\nprivate/"})
    (root / "skills/d").symlink_to("../private/d")
    assert (ids(tools), problems(tools)) == (["skills/c"], {})


def test_a_symlinked_skill_works_or_has_its_cause_named(owner, root):
    put(root, ".agents/skills/shared", "vendor/linked")
    put(owner.home, ".agents/skills/mine", "code/far")
    for link, target in {
        root / ".claude/skills": "../.agents/skills",
        root / "skills/linked": "../vendor/linked",
        root / "skills/loop": ".",
        root / "skills/gone": "nothing",
        root / "skills/half/SKILL.md": "../linked/SKILL.md",
        root / "skills/mine": owner.home / ".agents/skills/mine",
        owner.home / ".claude/skills/mine": "../../.agents/skills/mine",
        owner.home / ".claude/skills/far": owner.home / "code/far",
    }.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
    folders = "~/.agents/skills, ~/.claude/skills"
    tools = owner.tools(ON + f"skills: {{folders: [{folders}]}}")
    mine, far = f"{owner.home}/.agents/skills/mine", f"{owner.home}/.claude/skills/far"
    assert ids(tools) == [mine, ".agents/skills/shared", "skills/linked"]
    assert "vendor/linked" in tools("skills_skill_read", name="linked")["content"]
    causes = problems(tools)
    assert set(causes) == {far, "skills/gone", "skills/half"}
    assert "add its target to `skills.folders`" in causes[far]
    assert far in ids(owner.tools(ON + f"skills: {{folders: [{folders}, ~/code/far]}}"))


@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        ("~/", "home directory"),
        ("~/..", "home directory"),
        ("/", "home directory"),
        ("/home/other", "home directory"),
        ("~/link", "home directory"),
        ("~/.local", "its own state"),
        ("~/.local/state/hitch/process", "its own state"),
        ("~/.ssh/skills", "policy hides"),
        ("~/engine", "socket"),
        ("~/app/skills", "a symlink in the workspace"),
    ],
)
def test_some_folders_cannot_be_mounted(owner, folder, cause):
    app = put(owner.home, "app/x", "elsewhere/x") / "app"
    (owner.home / "link").symlink_to(".")
    (app / "skills").symlink_to("../elsewhere")
    policy, socket = f"skills: {{folders: [{folder}]}}\n", f"{owner.home}/engine/docker.sock"
    with pytest.raises(HitchError, match=cause):
        owner.planned(ON + policy, app, socket=socket)
    assert owner.planned(policy, app, socket=socket)[1].read_only_mounts == ()


def test_a_missing_folder_is_named_and_hides_no_other(owner, root, capsys):
    put(root, "skills/a")
    put(owner.home, "removed/b")
    tools = owner.tools(ON + "skills: {folders: [~/none, ~/removed]}")
    assert "skipping ~/none, which does not exist" in capsys.readouterr().err
    shutil.rmtree(owner.home / "removed")
    assert ids(tools) == ["skills/a"]
    assert ["is missing" in cause for cause in problems(tools).values()] == [True, True]


def test_a_bridge_with_no_mounts_says_so(owner, root):
    policy, facts = owner.planned(LENT)
    # Stored settings keep their key.
    assert "loans" in facts.model_dump()
    assert facts.model_validate_json(facts.model_dump_json()) == facts
    assert facts.read_only_mounts == (
        ReadOnlyMount(toolset="skills", folder=facts.read_only_mounts[0].folder, seen_at=None),
    )
    assert "Compose" in problems(Tools(owner.folder / "s", root, policy=policy))["skills.folders"]


def test_a_workspaces_denials_hold_in_a_folder_that_is_mounted_from_it(owner):
    put(owner.home, ".claude/skills/a", ".claude/skills/b", ".other/c")
    (owner.home / ".claude/skills/c").symlink_to("../../.other/c")
    write(owner.home, {".claude/.c2cignore": "/skills/b/"})
    assert ids(owner.tools(LENT, owner.home)) == [f"{owner.home}/.claude/skills/a"]


def test_ranking(tools, root):
    write(root, {f"skills/{name}/SKILL.md": skill(name, *SOME[name]) for name in SOME})
    for query, best in {
        "my test is flaky": "testing",
        "publishing versions": "release",
        "add a column to the database": "migrations",
        'fill a "form" NEAR( * \0': "pdf",
        "请翻译这个": "translate",
    }.items():
        assert ids(tools, "search", query=query)[0] == f"skills/{best}"
    assert ids(tools, "search", query="bake the cake in an oven") == []
    assert tools("skills_skill_resolve", task="the")["skill"] is None
    found = tools("skills_skill_resolve", task="tests")
    assert "Find flaky tests" in found["skill"]["content"]
    assert {each["name"] for each in found["alternatives"]} <= {"release", "migrations"}


def test_feedback_moves_a_ranking_but_lifts_nothing_irrelevant(owner, root):
    other = owner.folder / "other"
    for folder in (root, other):
        write(folder, {f"skills/{n}/SKILL.md": skill(n, "Deploy the web service") for n in "xy"})
        write(folder, {"skills/z/SKILL.md": skill("z", "Bake", "Serve on a web of sugar.")})
    tools, here = owner.tools(ON, root, other), {"workspace": str(root)}
    query = {"query": "deploy web service"}
    for name, outcome in [("y", "success"), ("x", "partial"), *[("z", "success")] * 10]:
        tools("skills_skill_feedback", name=name, outcome=outcome, **here)
    tools = owner.tools(ON, root, other)
    assert ids(tools, "search", **query, **here) == ["skills/y", "skills/x"]
    assert ids(tools, "search", **query, workspace="other") == ["skills/x", "skills/y"]
    for _ in range(2):
        counts = tools("skills_skill_feedback", name="y", outcome="failure", **here)
    assert counts == {"id": "skills/y", "success": 1, "partial": 0, "failure": 2}
    assert ids(tools, "search", **query, **here) == ["skills/x", "skills/y"]
    assert ids(tools, "insights", **here) == ["skills/z", "skills/y", "skills/x"]


def test_feedback_takes_no_text_and_needs_the_write_tier(owner, tools, root):
    put(root, "skills/a")
    report = {"name": "a", "outcome": "success"}
    assert tools.error("skills_skill_feedback", **report, task="x")["error"] == "INVALID_ARGUMENTS"
    refusal = owner.tools(ON + "mode: readonly").error("skills_skill_feedback", **report)
    assert (refusal["error"], ids(tools, "insights")) == ("MODE_DISABLED", [])


def test_at_the_cap_the_longest_unreported_makes_room(tools, root, monkeypatch):
    monkeypatch.setattr(ranking, "MAX_COUNTED", 2)
    put(root, "skills/a", "skills/b", "skills/c")
    for name in "abac":
        tools("skills_skill_feedback", name=name, outcome="success")
    assert ids(tools, "insights") == ["skills/a", "skills/c"]


def test_damaged_counts_are_reported_and_kept(owner, tools, root):
    put(root, "skills/pdf")
    name = f"state/toolsets/skills/{tools.workspace.id}/feedback.db"
    write(owner.folder, {name: "damaged" * 99})
    refusal = tools.error("skills_skill_feedback", name="pdf", outcome="success")
    found = tools("skills_skill_search", query="pdf")
    assert (refusal["error"], found["total"]) == ("STATE_UNREADABLE", 1)
    assert "without feedback" in found["note"]
    assert (owner.folder / name).read_text() == "damaged" * 99


def test_much_of_everything_fits_replies_and_can_be_had(tools, root, monkeypatch):
    monkeypatch.setattr(catalog, "MAX_SKILLS", 12)
    body = '"quoted"\n' * 2000 + "x" * 30_000
    for n in range(13):
        files = {"SKILL.md": skill(f"s{n}", "word " * 900, body)}
        write(root / f"skills/s{n:02}", files | {f"{'f' * 200}{m}": "" for m in range(9)})
    write(root, {f"skills/a{n}{'b' * 200}/SKILL.md": "" for n in range(30)})
    listed = []
    while page := ids(tools, offset=len(listed)):
        listed += page
    assert len(set(listed)) == 12
    assert "ended here" in problems(tools)["skills/s12"]
    assert "More match" in tools("skills_skill_search", query="word", limit=50)["note"]
    assert tools("skills_skill_resolve", task="word")["skill"]["nextStartLine"]
    assert ids(tools, "compose", names=listed[:4]) == listed[:4]
    assert tools.error("skills_skill_compose", names=listed[:5])["error"] == "INVALID_ARGUMENTS"
    text, place = "", {"start_line": 1}
    while place["start_line"]:
        page = tools("skills_skill_read", name="s0", **place)
        text += page["content"]
        place = {"start_line": page["nextStartLine"], "start_column": page.get("nextStartColumn")}
    assert text == (root / "skills/s00/SKILL.md").read_text()
