"""Instructions and skills, the owner's and a project's, from a paired client."""

from support.lending import skill
from support.trees import SECRET, repository, write

POLICY = "toolsets: [context, skills]\nskills: {folders: [~/.claude/skills, ~/missing]}"


def test_the_owners_and_the_projects_are_read_and_only_the_bridge_has_the_owners(tmp_path, hitch):
    files = {"AGENTS.md": "# Tests\n- Use pytest.\n", "skills/a/SKILL.md": skill("a", "Release")}
    root = repository(tmp_path / "app", files)
    lent = write(
        hitch.home / ".claude/skills",
        {"pdf/SKILL.md": skill("pdf", "Fill in forms"), "pdf/x.md": "more", "pdf/.env": SECRET},
    )
    (lent / "pdf/link.md").symlink_to(lent / "pdf/x.md")
    hitch.up(root, policy=POLICY)
    client = hitch.connect()

    def read(capability, /, **arguments):
        return client("read_capability", name=capability, arguments=arguments)

    context = hitch.state_dir / "context"
    for text in ("Be brief.", "Be exact."):
        (write(context, {"new": text}) / "new").replace(context / "GPT.md")
        rules = read("context_explain")["rules"]
        traced = [(rule["text"], rule["line"], rule["untrusted"]) for rule in rules]
        assert traced == [(text, 1, False), ("- Use pytest.", 2, True)]

    listed = read("skills_skill_list")
    assert [each["id"] for each in listed["skills"]] == [f"{lent}/pdf", "skills/a"]
    assert [each["id"] for each in listed["problems"]] == [f"{hitch.home}/missing"]
    best = read("skills_skill_resolve", task="fill this form")["skill"]
    assert best["files"] == ["link.md", "x.md"]
    assert read("skills_skill_read", name="pdf", path="link.md")["content"] == "more"
    report = {"name": "pdf", "outcome": "success"}
    client("call_capability", name="skills_skill_feedback", arguments=report)
    assert read("skills_skill_insights")["skills"][0]["success"] == 1

    def binds(role):
        (container,) = hitch.containers(role)
        return {m["Source"]: m["RW"] for m in container.attrs["Mounts"] if m["Type"] == "bind"}

    assert binds("bridge") == {str(root): True, str(lent): False, str(context): False}
    assert not {str(lent), str(context)} & set(binds("launcher"))
    seen = client.sh(f"ls -d /hitch/loans {lent} {context} skills")
    assert seen["stdout"] == "skills\n"
