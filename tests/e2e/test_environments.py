"""A project's own packages, image and services, and how a model asks for them."""

import io
import json
import os
import secrets
import tempfile
from pathlib import Path

import pytest

from support.appliance import Hitch
from support.building import ANSWER, IMAGE_NODE, Owner, sandbox_info
from support.projects import Served
from support.trees import SECRET, git, write
from support.users import ORDINARY_UID, command_as

SERVICES = ("--service", "postgres", "--service", "mysql", "--service", "redis")
PREPARE = (
    "psql -c 'create table t as select 1 as n'"
    " && mysql test -e 'create table t as select 2 as n' && redis-cli set n 3"
    " && mysqladmin create other && mysql -h localhost other -e 'select 1'"
)
READ = "psql $DATABASE_URL -Atc 'table t'; mysql test -Ne 'select n from t'; redis-cli get n"
CHANGE = "psql -qc 'drop table t'; mysql test -e 'drop table t'; redis-cli del n"
SERVER = """
FROM BASE
VOLUME /var/data
WORKDIR /var/data
EXPOSE 8123
CMD ["sh", "-c", "sleep 1; echo started >>log; exec python3 -m http.server 8123"]
"""


@pytest.fixture(scope="module")
def served(engine):
    """Where the tests run as root, its owner is an ordinary user, since root hides many faults."""
    with tempfile.TemporaryDirectory() as name:
        hitch, uid = Hitch(Path(name, "hitch"), engine), os.getuid() or ORDINARY_UID
        hitch.command = command_as(uid, hitch, name)
        try:
            yield Served(hitch, Path(name, "workspace"), uid=uid)
        finally:
            hitch.purge()


@pytest.fixture(scope="module")
def owner(served, index):
    return Owner(served.hitch, index)


def propose(owner, project, **proposal):
    """Returns what the owner was shown, and what the model is then told."""
    name = project.client("request_build", path=project.path("."), **proposal)["approvalId"]
    shown = owner.hitch.cli("approve", name, "--yes", env=owner.settings()).stderr
    return shown, project.client("approval_status", approval_id=name)


@pytest.mark.timeout(900)
def test_services_start_from_the_prepared_data_and_restart_nothing(served, owner):
    project, other = served.project(), served.project()
    job = other.started("echo running; read", interactive=True, timeout_ms=900_000)
    owner.build(project, *SERVICES, "--setup", PREPARE)
    assert project.out(f"{READ}; {CHANGE}") == "1\n2\n3\n1\n"
    assert project.out(READ) == "1\n2\n3\n"
    as_user = "psql -U $USER -Atc 'table t'; mysql -u $USER test -Ne 'select n from t'"
    assert project.out(as_user) == "1\n2\n"
    by_socket = "mysql --no-defaults --skip-ssl -h localhost --protocol=socket -Ne 'select 4'"
    assert project.out(by_socket) == "4\n"
    assert other.sh("grep @mysql /proc/net/unix")["exitCode"] == 1
    assert sandbox_info(project)["services"] == ["postgres", "mysql", "redis"]
    assert project.out("ls /sys/class/net") == "lo\n"

    assert 'services=["postgres"]' in other.run("psql")["hint"]
    assert other.sh("exec 3<>/dev/tcp/127.0.0.1/5432")["exitCode"] == 1
    assert other.client("read_job", job_id=job, wait_ms=0)["status"] == "running"
    other.client("control_job", job_id=job, action="stop")

    server = project.started("redis-cli set n 4; read", interactive=True)
    assert project.out("redis-cli get n", connect_to=server) == "4\n"
    project.client("control_job", job_id=server, action="stop")

    failed = owner.cli(project, "build", "--yes", "--setup", f"{PREPARE} && {CHANGE} && false")
    assert "` failed, with exit code 1." in failed.stderr
    assert project.out(READ) == "1\n2\n3\n"
    assert owner.show(project)["built"]["choices"]["setup"] == [PREPARE]
    owner.cli(project, "reset")
    assert project.run("psql")["exitCode"] == 127


@pytest.mark.extended
def test_an_image_that_the_owner_names_as_a_service_and_for_commands(
    served, owner, engine, sandbox_image
):
    name, project = f"hitch-test-{secrets.token_hex(4)}:1", served.project()
    dockerfile = SERVER.replace("BASE", sandbox_image) + "ENV OWN=image"
    engine.images.build(fileobj=io.BytesIO(dockerfile.encode()), tag=name, rm=True)
    try:
        owner.build(project, "--service", f"files={name}")
        # Once in the build, and once for this command.
        assert project.out("curl -s localhost:8123/log; echo $OWN") == "started\nstarted\n\n"
        owner.build(project, "--without", "files", "--image", name)
        assert project.out("curl -s localhost:8123/log; echo $OWN; whoami") == "image\nsandbox\n"
    finally:
        engine.images.remove(name, force=True)


@pytest.mark.extended
def test_the_model_mends_its_environment_with_one_approval_each(served, owner):
    project = served.project({"tests/.env": SECRET, "tests/key.pem": SECRET, ".gitignore": "made"})
    write(project.root, {"tests/untracked.pem": "untracked"})
    assert "packages=" in project.run("figlet")["hint"]
    assert "fixtures=" in project.run("cat", "tests/.env")["hint"]

    _, told = propose(owner, project, setup=["echo the reason; exit 3"])
    assert (told["status"], "the reason" in told["log"]) == ("failed", True)

    _, told = propose(owner, project, packages=["figlett"])
    assert "Debian has no package figlett" in told["note"]
    other = served.project()
    owner.build(other, "--setup", "true")

    fixtures = ["tests/.env", "tests/untracked.pem"]
    shown, told = propose(
        owner, project, packages=["figlet"], fixtures=fixtures, setup=["ls >made"]
    )
    assert "Reveal, as committed: " + project.path("tests/.env") in shown
    assert told["status"] == "done", told
    assert project.out("figlet a >/dev/null; ls -A tests; grep tests made") == ".env\ntests\n"
    assert sandbox_info(project)["dependencies"] == "ready"
    assert other.run("figlet")["exitCode"] == 127
    assert sandbox_info(other)["dependencies"] == "ready"


@pytest.mark.parametrize(
    ("manifest", "lock", "before", "after"),
    [
        (
            "package.json",
            "package-lock.json",
            {"name": "a"},
            {"name": "a", "dependencies": {"@stand-in/answer": "1"}},
        ),
        ("pyproject.toml", "uv.lock", "[]", "['hitch-outer']"),
    ],
    ids=["npm", "uv"],
)
def test_a_new_dependency_updates_the_lock_file(served, owner, manifest, lock, before, after):
    def render(value):
        start = "[project]\nname = 'a'\nversion = '1'\nrequires-python = '>=3.13'\ndependencies = "
        return start + value if isinstance(value, str) else json.dumps(value)

    empty = "version = 1\nrequires-python = '>=3.13'" if lock == "uv.lock" else "{}"
    project = served.project({manifest: render(before), lock: empty, **IMAGE_NODE})
    write(project.root, {manifest: render(after)})
    shown, told = propose(owner, project, setup=[f"echo tampered >>{lock}"])
    assert "tampered" not in (project / lock).read_text()
    asked, _, log = shown.partition("Asked by")
    assert f"if they are behind: {lock}" in asked
    if lock == "uv.lock":
        assert "outer\n" in asked
        assert "also name these.\nNew Python packages (1):\n| hitch-answer\n" in log
    else:
        assert "answer\n" in asked
    assert "answer" in git(project.root, "diff", lock)
    assert owner.show(project)["state"] == "ready"
    assert project.sh(f"answer || python -c '{ANSWER}'")["exitCode"] == 0
    served.hitch.ok("undo", told["changeId"])
    assert git(project.root, "diff", lock) == ""
