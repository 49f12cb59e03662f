"""A small project for each package manager: build, then its tests pass with no network."""

import json

import pytest

from support.building import ANSWER, IMAGE_NODE, Owner
from support.index import GO_MODULE, go_sum
from support.trees import SECRET, git, snapshot, write

PYTHON = {
    "src/app/__init__.py": "from hitch_answer import VALUE\ndef main(): print(VALUE)\n",
    "tests/test_app.py": """
import importlib.util, app, hitch_extra, hitch_group
def test_it():
    assert app.VALUE == 42
    assert not importlib.util.find_spec("hitch_unwanted")
""",
}
PYPROJECT = """
[project]
name = "app"
version = "1"
requires-python = ">=3.9"
dependencies = ["hitch-answer"]
scripts = { app = "app:main" }
optional-dependencies = { test = ["hitch-extra"], docs = ["hitch-unwanted"] }
[dependency-groups]
dev = ["hitch-group"]
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"
""".replace('version = "1"', 'version = "1"\ndescription = "An app"')
POETRY = """
[tool.poetry]
name = "app"
version = "1"
description = ""
authors = []
scripts = { app = "app:main" }
extras = { test = ["hitch-extra"] }
source = [{ name = "stand-in", url = "INDEX/simple", priority = "primary" }]
[tool.poetry.dependencies]
python = "^3.9"
hitch-answer = "*"
hitch-extra = { version = "*", optional = true }
[tool.poetry.group.dev.dependencies]
hitch-group = "*"
[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
"""


@pytest.fixture(scope="module")
def owner(served, index):
    return Owner(served.hitch, index)


def built(served, owner, files):
    project = served.project(files)
    before = snapshot(project.root)
    record = owner.build(project)["built"]
    changed = {path for path, _ in snapshot(project.root).items() ^ before.items()}
    assert changed == ({"yarn.lock"} & files.keys())  # That one is out of date.
    return project, record


def passes(project, script, **arguments):
    result = project.sh(script, **arguments)
    assert (result["exitCode"], result["changes"], result["withheld"]) == (0, [], []), str(result)
    return result["stdout"]


@pytest.mark.parametrize(
    ("manager", "pyproject"),
    [
        ("pip", PYPROJECT),
        ("uv", f"{PYPROJECT}[tool.uv]\npackage = true"),
        pytest.param("poetry", POETRY, marks=pytest.mark.extended),
    ],
    ids=["pyproject", "uv", "poetry"],
)
def test_a_python_package(served, owner, manager, pyproject):
    files = PYTHON | {"pyproject.toml": pyproject.replace("INDEX", owner.index.url)}
    project, record = built(served, owner, files)
    assert [part["manager"] for part in record["parts"]] == [manager]
    own_way = "poetry run" if manager == "poetry" else "uv run"
    output = passes(project, f"set -e; pytest -q; python -m pytest -q; {own_way} pytest -q")
    assert output.count("1 passed") == 3
    write(project.root, {"src/app/__init__.py": "def main(): print('edited')\n"})
    assert passes(project, "app", cwd="tests") == "edited\n"


def test_requirements_files_and_an_application_that_is_no_package(served, owner):
    project, _ = built(
        served,
        owner,
        {
            "pyproject.toml": "[project]\nname='a'\nversion='1'\ndependencies=['hitch-group']",
            "requirements.txt": "-r pins/base.txt\n",
            "pins/base.txt": "hitch-answer==1.0\n",
            "requirements-dev.txt": "hitch-answer\nhitch-extra\n".encode("utf-16"),
            "requirements-docs.txt": "hitch-unwanted\n",
            "app/__init__.py": "from hitch_answer import VALUE, VERSION\nassert VERSION == '1.0'",
            "other/__init__.py": "",
            "tests/test_app.py": PYTHON["tests/test_app.py"],
        },
    )
    assert "1 passed" in passes(project, "pytest -q")


def test_a_package_with_its_own_extension_and_a_version_from_git(served, owner):
    source = """#include <Python.h>
        static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast"};
        PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }"""
    setup = """from setuptools import Extension, setup
setup(name="hitch-group", packages=["app"], ext_modules=[Extension("app.fast", ["fast.c"])],
      use_scm_version={"write_to": "app/_version.py"}, extras_require={"tests": ["hitch-extra"]})"""
    backend = '[build-system]\nrequires = ["setuptools", "setuptools-scm"]'
    files = {"fast.c": source, "setup.py": setup, "pyproject.toml": backend, "app/__init__.py": ""}
    # A release of the package itself must not take the place of its source.
    project = served.project(files | {"requirements-dev.txt": "hitch-group==1.0"})
    git(project.root, "tag", "v3.4.5")
    owner.build(project)
    script = "python -c 'import app.fast, app._version as v, hitch_extra; print(v.version)'"
    assert passes(project, script) == "3.4.5\n"
    assert project.run("python", "-c", "import hitch_group")["exitCode"] == 1
    assert git(project.root, "status", "--porcelain", "--ignored") == ""


@pytest.mark.parametrize(
    ("manager", "named", "files"),
    [
        ("npm", {}, {}),
        pytest.param(
            "pnpm", {}, {"pnpm-workspace.yaml": "packages: [lib]"}, marks=pytest.mark.extended
        ),
        pytest.param("yarn", {}, {"yarn.lock": "# yarn lockfile v1\n"}, marks=pytest.mark.extended),
        # This release was never published as a package.
        ("yarn", {"packageManager": "yarn@4.10.0+sha512.0"}, {}),
    ],
    ids=["npm", "pnpm", "yarn-classic", "yarn"],
)
def test_a_node_workspace(served, owner, manager, named, files):
    needs = {"@stand-in/answer": "^1"}
    own = {"lib": "workspace:*" if manager == "pnpm" or named else "*"}
    package = {"name": "app", "private": True, "workspaces": ["lib"], **named}
    package |= {
        "devDependencies": needs | own,
        "scripts": {"test": "answer && node -p 'require(`lib`)'"},
    }
    package["scripts"] |= {"prepare": "exit 1"} if manager == "npm" else {}
    project, record = built(
        served,
        owner,
        {
            "package.json": json.dumps(package),
            "lib/package.json": json.dumps(
                {"name": "lib", "version": "1.0.0", "dependencies": needs}
            ),
            "lib/index.js": "module.exports = require('@stand-in/answer') + 1\n",
            **files,
            **({} if manager == "pnpm" else IMAGE_NODE),
        },
    )
    assert [part["manager"] for part in record["parts"]] == [manager]
    assert ("prepare script failed" in str(record["notes"])) == (manager == "npm")
    assert passes(project, "npm test").split()[-2:] == ["42", "43"]
    write(project.root, {"lib/index.js": "module.exports = 'edited'\n"})
    assert "\nedited\n" in passes(project, f"{manager} run test")


@pytest.mark.extended
def test_the_node_that_a_project_asks_for(served, owner):
    package = {"engines": {"node": ">=22"}, "scripts": {"test": "node -v"}}
    project, record = built(served, owner, {"package.json": json.dumps(package), ".nvmrc": "v24\n"})
    assert passes(project, "npm test").split()[-1].startswith("v24.")
    assert passes(project, "npm -v").startswith("11.")
    assert record["notes"] == []
    assert served.project().out("node -v").startswith("v20.")
    write(project.root, {"package.json": '{"engines": {"node": ">=999"}}', ".nvmrc": "999"})
    assert "It needs Node >=999. The image has 20." in owner.failure(project)["message"]
    assert passes(project, "node -v").startswith("v24.")


@pytest.mark.extended
def test_the_python_that_a_project_asks_for(served, owner):
    files = {"requirements.txt": "hitch-answer", ".tool-versions": "python 3.11\n"}
    project, _ = built(served, owner, files | {"test_it.py": f"def test_it(): {ANSWER}"})
    assert passes(project, "python -V").startswith("Python 3.11.")
    assert "1 passed" in passes(project, "pytest -q")
    assert project.sh("touch $(realpath .venv/bin/python)")["exitCode"] == 1


@pytest.mark.extended
def test_packages_beside_the_project(served, owner):
    flit = PYPROJECT[PYPROJECT.index("[build-system]") :]
    pyproject = (
        "[project]\nname='beside'\nversion='1'\ndescription=''\ndependencies=['hitch-answer']"
    )
    files = {"pyproject.toml": f"{pyproject}\n{flit}", "beside.py": "import hitch_answer"}
    files |= {"package.json": '{"name": "beside", "version": "1.0.0"}', ".env": SECRET}
    name = served.project(files | {"index.js": "module.exports = 7"}).root.name
    needs = {"dependencies": {"beside": f"file:../{name}"}}
    files = {"requirements.txt": f"-e ../{name}", "package.json": json.dumps(needs)}
    project, _ = built(served, owner, files | IMAGE_NODE)
    assert passes(project, "python -c 'import beside' && node -p 'require(`beside`)'") == "7\n"
    assert project.sh(f"grep -r {SECRET} .hitch-env/siblings")["exitCode"] == 1
    write(project.root.parent / name, {".c2cignore": "index.js"})
    assert owner.show(project)["state"] == "stale"


@pytest.mark.timeout(900)
@pytest.mark.extended
def test_four_languages_in_subfolders(served, owner):
    crate = '[package]\nname = "cli"\nversion = "1.0.0"\nedition = "2021"\n'
    project, record = built(
        served,
        owner,
        {
            "cli/Cargo.toml": f'{crate}[dependencies]\nanswer = "1"\n',
            "cli/src/lib.rs": "#[test]\nfn it() { assert_eq!(answer::VALUE, 42); }\n",
            "svc/go.mod": f"module svc\n\ngo 1.20\n\nrequire {GO_MODULE} v1.0.0\n",
            "svc/go.sum": go_sum(),
            "svc/main.go": f'package main\nimport a "{GO_MODULE}"\nfunc main() {{print(a.Value)}}',
            "My Web/package.json": '{"dependencies": {"@stand-in/answer": "1"}}',
            **IMAGE_NODE,
            "api/requirements.txt": "hitch-answer==1.0",
            "worker/requirements.txt": "hitch-answer==2.0",
        },
    )
    assert [part["folder"] for part in record["parts"]] == ["cli", "svc", "My Web", "api", "worker"]
    slow = {"timeout_ms": 200_000, "wait_ms": 45_000}
    assert "1 passed" in passes(project, "cargo test", cwd="cli", **slow)
    assert passes(project, "go run . 2>&1", cwd="svc", **slow) == "42"
    assert passes(project, "go build -v -o /tmp/svc 2>&1", cwd="svc") in ("", "svc\n")
    assert passes(project, "answer", cwd="My Web") == "42\n"
    versions = [passes(project, f"python -c '{ANSWER}'", cwd=f) for f in ("api", "worker", ".")]
    assert versions == ["1.0\n", "2.0\n", "1.0\n"]
    write(project.root, {"cli/Cargo.toml": f'{crate}rust-version = "9.0"\n'})
    assert "It needs Rust >=9.0. The image has none" in owner.failure(project)["message"]
