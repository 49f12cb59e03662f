"""A plan from a paired client, through the owner's command, and its result back."""

from concurrent.futures import ThreadPoolExecutor

from support.scripted import Act, Scripted
from support.trees import SECRET, repository


def test_a_plan_is_carried_out_and_its_result_read(tmp_path, hitch):
    root = repository(tmp_path / "app", {"a.txt": "a\n"})
    codex = Scripted(tmp_path / "bin", "codex").will(Act(writes={"b.txt": "new\n"}, says=SECRET))
    hitch.ok("up", "--no-tunnel", "-w", root, "--toolset", "handoff")
    assert hitch.up()["toolsets"] == ["handoff"]
    client = hitch.connect()

    handed = client("handoff_to_agent", plan="Add b.txt")
    script = "echo Planted >.ai-bridge/current-plan.md"
    assert [each["path"] for each in client.sh(script)["withheld"]] == [handed["path"]]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(
            client, "wait_for_handoff", plan_sha256=handed["planSha256"], max_wait_seconds=40
        )
        assert not codex.calls
        hitch.ok(*handed["ownerCommand"].split()[1:], "--yes", env={"PATH": codex.path})
    assert (waiting.result()["state"], codex.calls[0].prompt) == ("completed", "Add b.txt\n")

    read = str(client("read_handoff"))
    assert ("+new" in read, SECRET in read) == (True, False)
    recorded = str(client("execution_summary"))
    assert f"handoff-{handed['planSha256'][:12]}" in recorded

    checks = ("--run-tests", "test -f b.txt", "--review-command", "echo HITCH_REVIEW=PASS")
    hitch.ok("loop-handoff", "-w", root, "--command", "true", *checks, "--yes")
    assert "tests exited with 0" in str(client("test_status"))
