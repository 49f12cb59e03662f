"""A team's ceiling: what it clamps, what it refuses, and that nothing lifts it."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from hitch.common.errors import HitchError
from hitch.common.locations import BUNDLE
from hitch.policy import ceiling
from hitch.policy.ceiling import MERGE_RULES, OWNER_ONLY_KEYS, TEAM_PATH_KEYS
from hitch.policy.load import PolicyFile, builtin_policy
from hitch.policy.schema import PolicySection
from hitch_cli.agents.browser import preferences
from hitch_cli.agents.dispatch import permission
from hitch_cli.agents.handoff.project import HandoffProject
from hitch_cli.deploy import policy_sources
from hitch_cli.deploy.policy_sources import PolicySources
from hitch_cli.devbox import settings
from support.mounts import bind_machine
from support.trees import repository, write

# For each key: a wider value, and a narrower one.
ORDERED = {
    "mode": ("write-exec", "write"),
    "workspaces": ({"a": "write"}, {"a": "readonly"}),
    "tools": ({"read_file": "ask"}, {"read_file": "deny"}),
    "toolsets": (["handoff"], []),
    "drafts": ("optional", "required"),
    "paths.allow": (["a.pem", "b.pem"], ["a.pem"]),
    "sandbox.requires_engine": (False, True),
    "sandbox.view": ("auto", "copy"),
    "sandbox.images": (["default", "corp/*"], ["corp/python:*"]),
    "sandbox.packages": (["jq", "nmap"], ["jq"]),
    "sandbox.allowed_packages": (["lib*", "nmap"], ["libpq-dev"]),
    "sandbox.allowed_toolchains": (["go", "node"], ["node"]),
    "sandbox.allowed_services": (["*"], []),
    "sandbox.build_network": ("host", "bridge"),
    **{f"sandbox.{k}": (64, 32) for k in ("memory_mb", "processes", "running", "queued")},
    **{f"sandbox.{k}": (4, 1) for k in ("cpus", "scratch_mb", "file_mb", "disk_mb", "waiting")},
    "sandbox.project_mb": (4, 1),
    "oauth.redirect_hosts": (["a.example", "b.example"], ["a.example"]),
    "oauth.metadata_hosts": (["a.example"], []),
    "imports.hosts": (["*.a.example", "b.example"], ["files.a.example"]),
    "imports.file_mb": (4, 1),
    "tunnels.kinds": (["quick", "named"], ["named"]),
    "tunnels.hosts": (["*"], ["*.corp.example"]),
    "browser.allowed": (True, False),
    "browser.attach_from": (["/srv/a", "/srv/b/../c"], ["/srv/a"]),
    "dispatch.allowed": (True, False),
    "dispatch.minutes": (30, 5),
    "skills.folders": (["/srv/a", "/srv/b"], ["/srv/a"]),
}
UNORDERED = {"version", "sandbox.runtime", "oauth.metadata_proxy", "oauth.metadata_ca"}
CLUSTER = ("context", "namespace", "registry", "runtime_class", "node_selector")
UNORDERED |= {"sandbox.backend", *(f"sandbox.kubernetes.{key}" for key in CLUSTER)}


def stating(key, value):
    for name in reversed(key.split(".")):
        value = {name: value}
    return yaml.safe_dump(value)


def listed(tools, **options):
    entries = tools("list_directory", include_ignored=True, **options)["entries"]
    return [entry["path"] for entry in entries]


def keys_of(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, PolicySection):
            yield from keys_of(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def test_every_key_has_one_narrowing_rule_and_a_case_here():
    assert sorted(keys_of(PolicyFile)) == sorted([*MERGE_RULES, *TEAM_PATH_KEYS, *OWNER_ONLY_KEYS])
    assert set(MERGE_RULES) == {*ORDERED, *UNORDERED, "paths.deny_if_ignored"}


def test_a_ceiling_adds_to_the_settings_files_and_takes_none_away(machine, root):
    write(root, {".gitignore": "a.*", "a.lua": "x", "a.yml": "x"})
    team = "paths: {deny_if_ignored: ['*.lua', '!*.yml']}"
    machine.set(team, "paths: {deny_if_ignored: ['!*.lua']}")
    assert listed(machine.tools()) == [".gitignore"]


def test_firm_denials_outlast_every_other_kind_of_allowance(machine, root):
    files = {"a.pem": "x", "b.pem": "x", "c.pub": "x", "d.pem": "x", "e.pem": "x"}
    write(repository(root, files), {".gitignore": "*.yml", "f.yml": "x"})
    paths = {
        "allow_in": {str(root): ["/a.pem", "/d.pem"]},
        "allow_committed_in": {str(root): ["b.pem", "e.pem"]},
        "deny": ["c.pub", "!*.pub"],
        "deny_if_ignored": ["!*.yml"],
    }
    machine.set("paths: {allow: [/d.pem, /e.pem]}", yaml.safe_dump({"paths": paths}))
    assert listed(machine.tools()) == [".gitignore", "d.pem", "e.pem"]


@pytest.mark.parametrize("key", ORDERED)
def test_the_narrower_value_wins_whoever_states_it(machine, key):
    wide, narrow = (stating(key, value) for value in ORDERED[key])
    # A team's list of packages binds the projects' too. Here the owner has no such wish.
    rest = "  allowed_packages: []\n" if key == "sandbox.packages" else ""
    machine.set(own=narrow + rest)
    expected = machine.policy
    for team, own, clamped in ((narrow, wide, [key]), (wide, narrow, [])):
        machine.set(team, own + rest)
        sources = PolicySources.of(machine.instance.config())
        assert (sources.policy, [c.key for c in sources.clamps]) == (expected, clamped)


def test_a_team_can_require_its_cluster_or_forbid_any(machine):
    own = "{backend: %s, kubernetes: {namespace: ann, node_selector: {pool: own, zone: a}}}"
    team = "{backend: kubernetes, kubernetes: {registry: r.example, node_selector: {pool: safe}}}"
    machine.set(f"sandbox: {team}", f"sandbox: {own % 'local'}")
    sandbox = machine.policy.sandbox
    assert (sandbox.backend, sandbox.kubernetes.registry) == ("kubernetes", "r.example")
    assert sandbox.kubernetes.namespace == "ann"
    assert sandbox.kubernetes.node_selector == {"pool": "safe", "zone": "a"}
    for team, backend in (
        ("backend: local", "local"),
        ("runtime: runsc", "local"),
        ("cpus: 1", "kubernetes"),
    ):
        machine.set(f"sandbox: {{{team}}}", f"sandbox: {own % 'kubernetes'}")
        assert machine.policy.sandbox.backend == backend


def test_a_teams_list_of_packages_binds_each_project(machine):
    machine.set("sandbox: {packages: [jq]}")
    assert machine.policy.sandbox.allowed_packages == ("jq",)


def test_only_what_it_states_binds(machine):
    machine.set("mode: write", "sandbox: {memory_mb: 99999}\npaths: {allow: [.env]}")
    assert (machine.policy.sandbox.memory_mb, machine.policy.paths.allow) == (99999, (".env",))


def test_flags_are_clamped_and_that_is_shown(machine):
    machine.set("\nmode: write\ntoolsets: []", mode="write-exec", toolsets=("handoff",))
    assert (machine.policy.mode, machine.policy.toolsets) == ("write", ())
    shown = machine.text("policy", "check")
    assert f"mode is write, not write-exec ({machine.team_file}, line 2)" in shown
    assert "toolsets loses handoff" in shown


def test_the_variable_adds_a_ceiling_and_replaces_none(machine, monkeypatch):
    machine.set("mode: write\nsandbox: {runtime: runsc}")
    write(machine.folder, {"ci.yaml": "mode: write-exec\nsandbox: {runtime: runc, cpus: 1}"})
    for value, cpus in (("", 4), (str(machine.folder / "ci.yaml"), 1)):
        monkeypatch.setenv(ceiling.TEAM_POLICY_VARIABLE, value)
        found = machine.policy
        assert (found.mode, found.sandbox.runtime, found.sandbox.cpus) == ("write", "runsc", cpus)
    monkeypatch.setenv(ceiling.TEAM_POLICY_VARIABLE, str(machine.folder / "gone.yaml"))
    assert "gone.yaml: cannot be read" in machine("policy", "check")["error"]["message"]


def test_a_shell_without_the_variable_keeps_the_last_ceiling(machine, monkeypatch):
    remembered = machine.folder / "ci.yaml"
    assert ceiling.ceiling_files(str(remembered)) == [remembered]
    monkeypatch.setenv(ceiling.TEAM_POLICY_VARIABLE, "")
    assert ceiling.ceiling_files(str(remembered)) == []


def test_the_denials_of_two_ceilings_both_hold(machine, root, monkeypatch):
    write(root, {"a": "x", "b": "x", "c": "x"})
    write(machine.folder, {"ci.yaml": "paths: {deny: [a]}"})
    monkeypatch.setenv(ceiling.TEAM_POLICY_VARIABLE, str(machine.folder / "ci.yaml"))
    machine.set("paths: {deny: [b, '!a']}")
    assert listed(machine.tools()) == ["c"]


def test_its_denials_in_home_hold_against_an_allowance(machine):
    write(machine.home, {"mail/a": "x", "code/a": "x"})
    machine.set("paths: {deny_in_home: [mail/]}", "paths: {allow: ['*']}")
    assert listed(machine.tools(machine.home), depth=1) == ["code/"]


def test_with_no_allowances_a_negated_denial_in_home_goes_too(machine):
    write(machine.home, {".notes": "x"})
    machine.set(own=(own := "paths: {deny_in_home: ['!.notes']}"))
    assert listed(machine.tools(machine.home)) == [".notes"]
    machine.set("paths: {allow: []}", own)
    assert listed(machine.tools(machine.home)) == []


def test_its_exceptions_limit_the_allowances_that_it_permits(machine, root):
    repository(root, {"a.pem": "x", "b.pem": "x", "c.key": "x", "d.key": "x"})
    paths = {"allow": ["*.pem"], "allow_committed_in": {str(root): ["c.key", "d.key"]}}
    team = "paths: {allow: ['*.pem', '!b.pem', /c.key, /d.key, '!d.*']}"
    machine.set(team, yaml.safe_dump({"paths": paths}))
    assert listed(machine.tools()) == ["a.pem", "c.key"]


def test_a_symlink_does_not_lead_out_of_its_folders(machine):
    write(team := machine.folder / "team", {"real/a": "x"})
    (team / "link").symlink_to(machine.home)
    own = stating("skills.folders", [str(team / "real"), str(team / "link")])
    machine.set(stating("skills.folders", [str(team)]), own)
    assert machine.policy.skills.folders == (str(team / "real"),)


def test_its_tools_and_folders_bind_where_the_owner_names_none(machine):
    machine.set("tools: {run_command: deny}\nworkspaces: {pay: readonly}")
    assert machine.policy.decision("run_command") == "deny"
    assert machine.policy.workspaces == {"pay": "readonly"}


def test_the_real_path_is_read(tmp_path):
    write(tmp_path, {"etc/hitch/policy.yaml": "mode: readonly"})
    private = ["bwrap", *bind_machine(), "--bind", tmp_path / "etc", "/etc"]
    command = [*private, sys.executable, "-m", "hitch_cli", "policy", "check", "--json"]
    environment = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    done = subprocess.run(command, env=environment, capture_output=True, check=True)
    (clamp,) = json.loads(done.stdout)["clamped"]
    assert (clamp["file"], clamp["given"]) == ("/etc/hitch/policy.yaml", "readonly")


def test_a_misnamed_file_stops_the_start(machine):
    write(machine.folder, {"etc/hitch/policy.yml": "mode: readonly"})
    assert "policy.yaml: cannot be read" in machine("up", "--no-docker")["error"]["message"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\nmoode: write", "did you mean 'mode'?"),
        ("tools:\n  run_comand: deny", "unknown tool 'run_comand'; did you mean 'run_command'?"),
        ("tools:\n  run_command: no", "'deny'"),
        ("\nextends: strict", "cannot state extends"),
        ("sandbox:\n  image: a", "sandbox.images"),
        ("sandbox:\n  images:\n  # - a", "has no value"),
        ("\ntunnels:", "has no value"),
        ("\nteam_paths: []", "unknown key"),
        ("workspaces:\n  ~/code: readonly", "without ~"),
        ("workspaces:\n  '!code': readonly", "no !"),
        ("paths:\n  deny: ['a*/b*/c*/d*']", "wildcards"),
        ("paths:\n\tdeny: [a]", "not YAML"),
    ],
)
def test_a_faulty_one_stops_the_start(machine, text, said):
    machine.set(text)
    message = machine("up", "--no-docker")["error"]["message"]
    assert message.startswith(f"{machine.team_file}, line 2: ")
    assert said in message


def test_as_people_save_it(machine):
    page = (BUNDLE / "docs/policy.md").read_text()
    machine.set(clean := re.findall(r"```yaml\n(.*?)```", page, re.S)[1])
    expected = machine.policy
    assert expected != builtin_policy()
    machine.set("\ufeff" + clean.replace("\n", "  \r\n").rstrip())
    assert machine.policy == expected


def test_no_allowance_and_no_choice_of_root_lifts_its_paths(machine, root):
    write(root, {"config/prod.yml": "x", "config/dev.yml": "x", ".c2cignore": "!prod.yml"})
    own = "paths: {allow: ['*'], deny: ['!prod.yml'], protect: ['!dev.yml']}"
    edit = {"action": "update", "oldText": "x", "newText": "y", "path": "config/dev.yml"}
    machine.set(own=own)
    machine.tools()("read_file", path="config/prod.yml")
    machine.tools()("apply_patch", edits=[edit], dry_run=True)
    machine.set("paths: {deny: [config/prod.yml], protect: [/config/dev.yml]}", own)
    for top, prefix in ((root, "config/"), (root / "config", "")):
        tools = machine.tools(top)
        assert "DENIED" in tools.error("read_file", path=f"{prefix}prod.yml")["error"]
        assert tools("read_file", path=f"{prefix}dev.yml")["content"] == "x"
        tools.error("apply_patch", edits=[edit | {"path": f"{prefix}dev.yml"}])
    assert (root / "config/dev.yml").read_text() == "x"


def test_with_no_allowances_a_negated_denial_goes_too(machine, root):
    write(root, {".env": "x", ".env.example": "x"})
    machine.set(own=(own := "paths: {deny: ['!.env']}"))
    machine.tools()("read_file", path=".env")
    machine.set("paths: {allow: []}", own)
    machine.tools().error("read_file", path=".env")
    machine.tools()("read_file", path=".env.example")


def test_a_folders_tier_holds_from_above_and_from_below(machine, root):
    write(root, {"pay/src/a": "x", "web/a": "x"})
    machine.set("workspaces: {pay: readonly}", "workspaces: {pay: write-exec}")
    top = machine.tools().workspace
    assert [top.resolve(p).rules.tier for p in ("pay/src/a", "web/a")] == ["readonly", "write-exec"]
    assert machine.tools(root / "pay/src").workspace.tier == "readonly"


WAYS = "tunnels: {kinds: [named, proxy], hosts: ['*.corp.example']}"
IMAGES = "sandbox: {images: ['corp/*']}"


@pytest.mark.parametrize(
    ("team", "config", "refused"),
    [
        (WAYS, {}, None),
        (WAYS, {"use_tunnel": True}, "quick"),
        (WAYS, {"use_tunnel": True, "tunnel": {"kind": "named", "hostname": "a.example"}}, "a.ex"),
        (WAYS, {"public_url": "https://a.corp.example:8443"}, None),
        (WAYS, {"public_url": "https://corp.example.org"}, "corp.example.org"),
        (IMAGES, {"image": "corp/python:3"}, None),
        (IMAGES, {"image": "python:3"}, "python:3"),
        (IMAGES, {}, "default"),
        ("sandbox: {images: [default]}", {"own": "sandbox: {dockerfile: a/D}"}, "sandbox.docker"),
    ],
)
def test_what_is_refused(machine, team, config, refused):
    machine.set(team, **config)
    answer = machine("policy", "check")
    assert answer["ok"] == (refused is None)
    if refused:
        assert f"does not permit {refused}" in answer["error"]["message"]
        assert f"{machine.team_file}, line 1" in answer["error"]["message"]


@pytest.mark.parametrize("setting", ["runtime: runc", "requires_engine: true", "images: [default]"])
def test_what_needs_an_engine_stops_a_start_without_one(machine, setting):
    machine.set(f"sandbox:\n  {setting}", "sandbox: {requires_engine: false}")
    error = machine("up", "--no-docker")["error"]
    assert error["code"] == "ENGINE_UNAVAILABLE"
    assert f"{machine.team_file}, line 2" in error["message"]


def test_a_proxy_is_refused_with_no_engine_too(machine):
    machine.set("tunnels: {kinds: []}")
    error = machine("up", "--no-docker", "--public-url", "https://a.example")["error"]
    assert "does not permit proxy" in error["message"]


def test_it_binds_the_commands_on_the_host(machine):
    before = machine.policy
    checks = (
        lambda: preferences.require_browser_allowed(machine.instance),
        lambda: permission.require_dispatch_allowed(machine.instance.config()),
        lambda: HandoffProject.find(machine.instance, machine.root).require_allowed(),
        lambda: policy_sources.check_running_policy(
            PolicySources.of(machine.instance.config()), before
        ),
    )
    for check in checks:
        check()
    machine.set("browser: {allowed: false}\ndispatch: {allowed: false}\npaths: {deny: [a]}")
    for check in checks:
        with pytest.raises(HitchError, match=r"[Pp]olicy"):
            check()
    policy_sources.check_running_policy(PolicySources.of(machine.instance.config()), machine.policy)


def test_the_devbox_copy_follows_the_machines_file(machine, monkeypatch):
    monkeypatch.setattr(ceiling, "MACHINE_FILE", ceiling.Path("/etc/hitch/policy.yaml"))
    monkeypatch.setattr(settings, "MACHINE_ETC", machine.folder / "etc")
    monkeypatch.setattr(settings, "TEAM_POLICY_COPY", machine.folder / "copy.yaml")
    machine.set("mode: write")
    settings.copy_team_policy()
    assert [file.read_text() for file in settings._team_policy_files()] == ["mode: write"]
    machine.team_file.unlink()
    with pytest.raises(HitchError, match="cannot be read"):
        settings.copy_team_policy()
    with pytest.raises(HitchError, match="expected keys"):
        PolicySources.read("write", machine.home, settings._team_policy_files())
    machine.team_file.parent.rmdir()
    settings.copy_team_policy()
    assert settings._team_policy_files() == []
