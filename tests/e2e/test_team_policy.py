"""A ceiling, a runtime and `hitch policy allow`, on a real engine."""

from support.appliance import eventually
from support.trees import write

TEAM = "paths: {deny: [prod.yml]}\nsandbox: {memory_mb: 256, runtime: %s}"
OWN = "# Mine.\npaths: {allow: [prod.yml]}\nsandbox: {waiting: 1}\n"


def test_a_ceiling_binds_commands(hitch, tmp_path):
    root, team = tmp_path / "app", tmp_path / "team.yaml"
    write(root, dict.fromkeys(("a", "prod.yml", "test.pem"), "x"))
    hitch.environment["HITCH_TEAM_POLICY"] = str(team)
    team.write_text(TEAM % "missing")
    assert "no runtime missing" in hitch.json("up", "--no-tunnel", "-w", root)["error"]["message"]

    # Every engine has this one, and none uses it unasked.
    team.write_text(TEAM % "io.containerd.runc.v2")
    clamped = hitch.up(root, policy=OWN)["clamped"]
    assert [each["key"] for each in clamped] == ["sandbox.memory_mb", "sandbox.runtime"]
    # As from another terminal.
    del hitch.environment["HITCH_TEAM_POLICY"]
    assert hitch.ok("policy", "allow", root / "test.pem")["applied"]
    assert hitch.cli("run", "--", "ls", cwd=root).stdout.split() == ["a", "test.pem"]
    limits = {
        (each.attrs["HostConfig"]["Runtime"], each.attrs["HostConfig"]["Memory"] >> 20)
        for each in eventually(lambda: hitch.containers("sandbox"))
    }
    assert limits == {("io.containerd.runc.v2", 256)}
