"""What a project suggests, what a failure's hint says to ask for, and what a model can propose."""

import json
from types import SimpleNamespace

import pytest

from hitch.common.errors import HitchError
from hitch.environments.choices import BuildChoices
from hitch.environments.hints import failure_hint
from hitch.environments.parts import PackageManager, ProjectPart
from hitch.environments.suggestions import find_suggestions
from hitch.policy.load import builtin_policy
from hitch.workspace.scanning import Scanner
from support.local import Tools
from support.trees import SECRET, repository, write

COMPOSE = """services:
  db:
    image: "docker.test/postgres:17"
    privileged: true
    volumes: ["/:/host"]
    environment:
      - POSTGRES_USER=app
      - POSTGRES_DB=${DB}
  cache:
    image: redis
    command: touch /host/x
"""
DOCKERFILE = """FROM images.test/devcontainers/python:1-3.12-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends \\
    # A comment
    libpq-dev gdal-bin && curl x | sh
"""


@pytest.fixture
def tools(tmp_path, root):
    return Tools(tmp_path / "state", repository(root, {".env": SECRET}))


def suggested(tools, root, files, parts=(), **made):
    write(root, files)
    found = find_suggestions(Scanner().scan(tools.workspace.top()), parts, BuildChoices(**made))
    return found and found.model_dump(mode="json")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_compose_file_suggests_services_and_nothing_else(tools, root, newline):
    files = {"compose.yaml": COMPOSE.replace("\n", newline)}
    expected = {"services": ["postgres", "redis"], "setup": ["createuser --superuser app"]}
    assert suggested(tools, root, files) == expected
    assert suggested(tools, root, files, services=("postgres", "redis"), setup=("x",)) is None


@pytest.mark.parametrize(
    ("line", "services"),
    [
        ('run: echo "MYSQL_HOST=localhost" >> "$GITHUB_ENV"', ["mysql"]),
        ("env: {PGHOST: localhost, REDIS_URL: x}", ["postgres", "redis"]),
        ("uses: someone/setup-redis@v1", ["redis"]),
        ("uses: a/b/.github/workflows/ci-redis.yml@v1", ["redis"]),
        ("run: apt-get install -y redis-server postgresql-client", ["redis"]),
        ("with: {pg-versions: '16,17'}", ["postgres"]),
        ("POSTGRES_PASSWORD: x", ["postgres"]),
        ("POSTGRES_PASSWORD: ${{ secrets.LIVE }}", None),
        ("PGP_KEY: x # REDIS_URL: x", None),
    ],
)
def test_a_workflows_variables_suggest_their_service(tools, root, line, services):
    found = suggested(tools, root, {".github/workflows/ci.yml": f"jobs:\n  {line}\n"})
    assert found == (services and {"services": services})


def test_a_test_job_suggests_its_databases_and_libraries(tools, root):
    workflow = """jobs:
  test:
    env:
      PGHOST: localhost
      URL: postgresql://app:pw@localhost:5432/app_test
      LIVE: postgres://admin@db.test/live
      MYSQL_DATABASE: shop
    run: sudo apt-get install -y valgrind libpq-dev && createdb other && pytest
  site:
    run: sudo apt-get install libcairo2-dev
"""
    found = suggested(tools, root, {".github/workflows/ci.yml": workflow})
    steps = ["createuser --superuser app", "createdb app_test", "createdb other"]
    assert (found["packages"], found["setup"]) == (
        ["libpq-dev"],
        [*steps, "mysqladmin create shop"],
    )


def test_the_sandboxs_own_database_user_is_not_created_again(tools, root):
    compose = COMPOSE.replace("=app", "=sandbox").replace("${DB}", "sandbox")
    assert suggested(tools, root, {"compose.yaml": compose})["setup"] == ["createdb sandbox"]


def test_a_bundled_extension_is_suggested_before_the_databases(tools, root):
    workflow = """jobs:
  test:
    env: {PGHOST: localhost}
    run: createdb shop && psql shop -c 'CREATE EXTENSION postgis; CREATE EXTENSION hstore;'
"""
    first, second = suggested(tools, root, {".github/workflows/ci.yml": workflow})["setup"]
    assert ("create extension if not exists hstore" in first, second) == (True, "createdb shop")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({".circleci/config.yml": "- run: apt-get install a liba-dev"}, {"packages": ["liba-dev"]}),
        ({".gitlab-ci.yml": "a:\n  image: redis:7"}, {"services": ["redis"]}),
        ({"Makefile": "a:\n\tdocker run --name mysql-a -d redis:7"}, {"services": ["redis"]}),
        (
            {
                "compose.yaml": "services:\n  postgres:",
                "api/alembic.ini": "",
                "a;b/alembic.ini": "",
            },
            {"services": ["postgres"], "setup": ["cd api && alembic upgrade head"]},
        ),
        ({"alembic.ini": ""}, None),
        ({".github/workflows/a.yml": "run: locale-gen de_DE"}, {"packages": ["locales-all"]}),
        ({".travis.yml": "services:\n  - postgresql\n"}, {"services": ["postgres"]}),
        (
            {"test/CMakeLists.txt": "find_package(CMocka)\nfind_package(PNG)\n#dependency(gtest)"},
            {"packages": ["libcmocka-dev"]},
        ),
    ],
)
def test_other_ci_systems_and_build_files_suggest_too(tools, root, files, expected):
    assert suggested(tools, root, files) == expected


OPTIONAL = "[project.optional-dependencies]\n"


@pytest.mark.parametrize(
    ("pyproject", "extras"),
    [
        (
            OPTIONAL + 'redis = []\nPostgreSQL = []\nmysql = []\nall = ["redis"]',
            ["PostgreSQL", "redis"],
        ),
        (OPTIONAL + 'all = ["a", "psycopg"]\ndb = ["Psycopg[binary]>=3"]', ["db"]),
        ('[dependency-groups]\ncache = [{include-group = "a"}, "redis"]', ["cache"]),
        ('[tool.poetry.group.db.dependencies]\nasyncpg = "*"', ["db"]),
        (OPTIONAL + 'test = ["redis"]\ncache = ["redis"]', None),
        (f'[project]\ndependencies = ["redis"]\n{OPTIONAL}cache = ["redis"]', None),
        (OPTIONAL + 'a = ["redis-lock"]\n"-b" = ["redis"]\nc = 1', None),
        ("[broken", None),
    ],
)
def test_a_service_is_suggested_with_its_python_client(tools, root, pyproject, extras):
    files = {"compose.yaml": COMPOSE, "api/pyproject.toml": pyproject}
    parts = (ProjectPart(folder="api", manager=PackageManager.PIP, extras=("test",)),)
    assert suggested(tools, root, files, parts).get("extras") == extras
    assert "extras" not in suggested(tools, root, files, parts, extras=tuple(extras or ()))


def test_a_python_package_without_wheels_suggests_its_headers(tools, root):
    pyproject = OPTIONAL + 'test = ["gssapi; os_name"]\nother = ["pycairo"]'
    files = {"pyproject.toml": pyproject, "r.txt": "psycopg2-binary\nPyGraphviz==2"}
    part = ProjectPart(folder="", manager="pip", extras=("test",), requirements=("r.txt",))
    assert suggested(tools, root, files, (part,)) == {
        "packages": ["libgraphviz-dev", "libkrb5-dev"]
    }


def test_a_service_that_the_owner_chose_suggests_its_client_too(tools, root):
    files = {"pyproject.toml": OPTIONAL + "redis = []"}
    parts = (ProjectPart(folder="", manager=PackageManager.PIP),)
    assert suggested(tools, root, files, parts) is None
    assert suggested(tools, root, files, parts, services=("redis",)) == {"extras": ["redis"]}


def test_a_devcontainers_dockerfile_is_only_read(tools, root):
    settings = {"build": {"dockerfile": "Dockerfile"}, "initializeCommand": "x", "mounts": ["/"]}
    files = {"devcontainer.json": json.dumps(settings), "Dockerfile": DOCKERFILE}
    write(root / ".devcontainer", files)
    expected = {"packages": ["gdal-bin", "libpq-dev"], "toolchains": ["python=3.12"]}
    assert suggested(tools, root, {}) == expected
    for required, is_suggested in ((">=3.12.1", True), (">=3.13", False)):
        parts = (ProjectPart(folder="", manager=PackageManager.PIP, required=required),)
        assert ("toolchains" in suggested(tools, root, {}, parts)) == is_suggested


def test_a_workspace_whose_members_import_build_output_suggests_its_build(tools, root):
    files = {
        "package.json": '{"scripts": {"build": "x", "test": "y"}}',
        "packages/a/package.json": '{"main": "./dist/index.js"}',
    }
    parts = (ProjectPart(folder="", manager=PackageManager.PNPM),)
    assert suggested(tools, root, files, parts) == {"setup": ["pnpm run build"]}
    assert suggested(tools, root, {"packages/a/dist/index.js": ""}, parts) is None


@pytest.mark.parametrize(
    ("command", "output", "expected"),
    [
        ("go test", "sh: 1: exec: go: not found", 'toolchains=["go"]'),
        ("make", "bash: line 1: psql: command not found", 'services=["postgres"]'),
        ("make", "/bin/sh: 1: meson: not found", 'packages=["its Debian package"]'),
        ("make", "a.c:1: fatal error: yaml.h: No such file or directory", "packages=["),
        ("npm test", "Error: connect ECONNREFUSED 127.0.0.1:6379", 'services=["redis"]'),
        ("pytest", "Can't connect to MySQL server on 'localhost'", 'services=["mysql"]'),
        ("npm test", "Error: spawn redis-server ENOENT", 'services=["redis"]'),
        ("pytest", "FileNotFoundError: No such file or directory: 'data'", None),
        ("uv add six", "the network was disabled", "Add the package to the manifest"),
        ("pytest", "No module named 'yaml'", "declare it"),
        ("uv run tox -e py", "No matching distribution", "python -m pytest"),
        ("pre-commit run", "Could not resolve host", "Run its tools directly"),
        ("pytest", 'Error: "redis" python module not found', "`extras`"),
        ("make", "-- Could NOT find Doxygen\n/a.test: 14: bc: not found", "has no bc."),
        ("make", "cannot find -lz\nbash: bc: command not found", "has no bc."),
        ("make", "make: bc: No such file or directory\nmake: *** [a] Error 127", "has no bc."),
        ("meson setup b", "meson.build:2:0: ERROR: Program 'bc' not found", "has no bc."),
        (
            "cmake .",
            "Could not find X using the following names: NAME, ruby\n",
            'packages=["ruby"]',
        ),
        ("npm test", "Error: not found\nError: user: not found", None),
        ("cmake .", "-- Could NOT find Doxygen\n-- Configuring done\n1 test failed", None),
        ("cmake .", "CMake Error at a.cmake:2 (message):\n  Could NOT find ZLIB", "library"),
        ("cmake .", "-- Could NOT find ZLIB\nCMake Error at a:2 (message):", "library"),
        ("cmake .", "-- Could NOT find Doxygen\n-- Next\nCMake Error at a:2:\n  Typo", None),
        ("cmake .", "CMake Error at a:2:\n  Could NOT find CMocka", 'packages=["libcmocka-dev"]'),
        ("npm test", "Error: Could not find Chrome (ver. 1)", 'packages=["chromium"]'),
        ("make", "sh: 1: docker: not found", "cannot start containers"),
        ("npm test", "Could not find a working container runtime", "cannot start containers"),
        ("npm test", "npm error code ENOTCACHED", "needs a network"),
        ("npx a@2", "npm error code ENOTCACHED", "needs a network"),
        ("npx a", "npm error code ENOTCACHED", "declare it"),
        ("npm test", "getaddrinfo ENOTFOUND a.test", "needs the internet"),
        ("pytest", "locale.Error: unsupported locale setting", 'packages=["locales-all"]'),
        ("rg tox", "", None),
        ("pytest", "1 failed: connection refused on port 8000", None),
    ],
)
def test_a_hint_names_the_remedy(tools, command, output, expected):
    scan = Scanner().scan(tools.workspace.top())
    hint = failure_hint(tools.workspace, scan, command.split(), False, output)
    assert expected in hint if expected else hint is None


def test_a_missing_client_is_named_with_its_service(tools, root, monkeypatch):
    write(root, {"compose.yaml": "services:\n  redis:", "pyproject.toml": OPTIONAL + "redis = []"})
    parts = (ProjectPart(folder="", manager=PackageManager.PIP),)
    built = SimpleNamespace(parts=parts, choices=BuildChoices())
    ready = SimpleNamespace(parts=parts, advice=None, built=built)
    monkeypatch.setattr("hitch.environments.hints.dependency_status", lambda *_: ready)
    scan = Scanner().scan(tools.workspace.top())
    hint = failure_hint(tools.workspace, scan, ["pytest"], False, "redis module not found")
    assert 'request_build(services=["redis"], extras=["redis"])' in hint


@pytest.mark.parametrize(
    ("output", "running", "is_named"),
    [
        ("AggregateError [ECONNREFUSED]: \n at a (node:net:1134:18)", (), True),
        ("ConnectionRefusedError: [Errno 111] Connection refused", (), True),
        ("AggregateError [ECONNREFUSED]: ", ("redis",), False),
        ("connect ECONNREFUSED 127.0.0.1:3000", (), False),
    ],
)
def test_a_refusal_without_a_port_names_the_projects_services(
    tools, root, monkeypatch, output, running, is_named
):
    write(root, {"compose.yaml": "services:\n  redis:"})
    built = SimpleNamespace(choices=BuildChoices(services=running))
    ready = SimpleNamespace(parts=(), advice=None, built=built)
    monkeypatch.setattr("hitch.environments.hints.dependency_status", lambda *_: ready)
    scan = Scanner().scan(tools.workspace.top())
    hint = failure_hint(tools.workspace, scan, ["npm", "test"], False, output)
    assert 'services=["redis"]' in hint if is_named else hint is None


def test_a_missing_module_is_named_with_its_extra(tools, root, monkeypatch):
    write(root, {"pyproject.toml": OPTIONAL + "config = ['PyYAML']"})
    parts = (ProjectPart(folder="", manager=PackageManager.PIP),)
    ready = SimpleNamespace(advice=None, built=SimpleNamespace(parts=parts))
    monkeypatch.setattr("hitch.environments.hints.dependency_status", lambda *_: ready)
    scan = Scanner().scan(tools.workspace.top())
    hint = failure_hint(tools.workspace, scan, ["pytest"], False, "No module named 'yaml'")
    assert 'Call request_build(extras=["config"])' in hint


def test_the_owner_is_shown_all_of_a_proposal_as_text(tools):
    proposal = {"packages": ["jq"], "services": ["redis"], "setup": ["a\n\x1b[2Jb"]}
    reply = tools("request_build", toolchains=["go=1.24"], fixtures=["no/such"], **proposal)
    approvals = tools.services.approvals
    assert approvals.proposal(approvals.find(reply["approvalId"])).lines[1:] == [
        "Packages: jq",
        "Toolchains: go=1.24",
        "Services: redis",
        "Set-up: a⟨U+000A⟩⟨U+001B⟩[2Jb",
        "Let the model see the hidden files that git tracks at: no/such",
    ]


@pytest.mark.parametrize(
    "proposal",
    [
        {"services": ["db=some/image"]},
        {"image": "some/image"},
        {"indexes": ["http://127.0.0.1:1"]},
        {"packages": ["-oAPT::Update::Pre-Invoke"]},
        {"packages": ["git-"]},
        {"packages": ["jq\n"]},
        {"toolchains": ["python=3;x"]},
        {"setup": ["x"] * 11},
        {"fixtures": ["../other"]},
    ],
    ids=str,
)
def test_what_a_model_cannot_propose(tools, proposal):
    assert tools.error("request_build", **proposal)["error"].startswith("INVALID_")


@pytest.mark.parametrize(
    ("key", "choice"),
    [
        ("allowed_packages", {"packages": ("jq",)}),
        ("allowed_toolchains", {"toolchains": ("go=1.24",)}),
        ("allowed_services", {"services": ("redis",)}),
        ("images", {"services": ("db=image",)}),
        ("images", {"image": "image"}),
    ],
)
def test_policy_can_list_what_a_project_may_add(key, choice):
    sandbox, choices = builtin_policy().sandbox, BuildChoices(**choice)
    choices.require_permitted(sandbox.model_copy(update={key: ("other", "*")}))
    with pytest.raises(HitchError, match=f"sandbox.{key} does not list"):
        choices.require_permitted(sandbox.model_copy(update={key: ("other",)}))


def test_choices_add_up_and_can_be_dropped():
    first = BuildChoices(packages=("jq",), toolchains=("go=1.22",), setup=("a", "b"))
    both = first.extend(BuildChoices(packages=("bc",), toolchains=("go=1.24",), setup=("c",)))
    assert both == BuildChoices(packages=("jq", "bc"), toolchains=("go=1.24",), setup=("c",))
    assert both.without(["go", "jq", "c"]) == BuildChoices(packages=("bc",))
    with pytest.raises(HitchError, match="has no rust"):
        both.without(["rust"])


@pytest.mark.parametrize(
    ("output", "step"),
    [
        ('FATAL:  database "shop" does not exist', "createdb shop"),
        ('error: role "app" does not exist', "createuser --superuser app"),
        ("(1049, \"Unknown database 'shop'\")", "mysqladmin create shop"),
        ('FATAL:  database "a;id" does not exist', None),
    ],
)
def test_a_missing_database_is_named_with_the_steps_so_far(tools, monkeypatch, output, step):
    built = SimpleNamespace(choices=BuildChoices(setup=("make",)))
    ready = SimpleNamespace(parts=(), advice=None, built=built)
    monkeypatch.setattr("hitch.environments.hints.dependency_status", lambda *_: ready)
    hint = failure_hint(
        tools.workspace, Scanner().scan(tools.workspace.top()), ["a"], False, output
    )
    assert f'request_build(setup=["make", "{step}"])' in hint if step else hint is None
