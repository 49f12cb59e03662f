"""A fetch gets nothing that the model could make it run, and the owner sees all that it names."""

import json
import tomllib

import pytest

from hitch.common.errors import HitchError
from hitch.environments.parts import PackageManager, ProjectPart
from hitch_cli.admin.environments import stubs
from hitch_cli.admin.environments.packages import list_packages
from hitch_cli.admin.environments.stubs import Manifests

CODE = "the-models-code"
YARN = [ProjectPart(folder="", manager=PackageManager.YARN, release="4.1.0")]


def manifests(files):
    texts = {p: t if isinstance(t, str) else json.dumps(t) for p, t in files.items()}
    return Manifests({path: text.encode() for path, text in texts.items()})


def all_stubs(files, parts=()):
    given = manifests(files)
    made = stubs.make_python_stubs(given, {}) | stubs.make_other_stubs(given, parts)
    return made | stubs.select_node_files(given, parts)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("setup.py", CODE),
        ("setup.cfg", CODE),
        ("sitecustomize.py", CODE),
        ("a.egg-info/entry_points.txt", CODE),
        ("requirements.txt", f"a --config-settings=x={CODE}\n--global-option {CODE}\nb\0{CODE}"),
        ("pyproject.toml", f"[build-system]\nbuild-backend = '{CODE}'\nbackend-path = ['{CODE}']"),
        ("pyproject.toml", f"[tool.hatch.build.hooks.custom]\npath = '{CODE}'"),
        ("pyproject.toml", f"[tool.uv]\nextra-build-variables.a.CC = '{CODE}'"),
        ("pyproject.toml", f"[tool.poetry]\nbuild = '{CODE}'\nrequires-plugins.a = '{CODE}'"),
        ("uv.toml", f"config-settings.a = '{CODE}'\npip.python = '{CODE}'"),
        ("poetry.toml", CODE),
        ("package.json", {"scripts": {"postinstall": CODE, "prepare": CODE}, "config": CODE}),
        ("package.json", {"pnpm": {"configDependencies": CODE, "pnpmfile": CODE}}),
        ("pnpm-workspace.yaml", f"pnpmfile: {CODE}\nnodeOptions: {CODE}\nscriptShell: {CODE}"),
        (".pnpmfile.cjs", CODE),
        (".npmrc", f"git={CODE}"),
        (".yarnrc", f"yarn-path {CODE}"),
        (".yarnrc.yml", f"yarnPath: {CODE}\nplugins: [{CODE}]"),
        (".yarnrc.yml", {"packageExtensions": {"a@*": {"dependencies": {"b": f"${{X:-{CODE}}}"}}}}),
        ("a.patch", CODE),
        ("Cargo.toml", f"[package]\nname = 'a'\nbuild = '{CODE}'"),
        (".cargo/config.toml", f"build.rustc = '{CODE}'"),
        ("pom.xml", f"<project><build><extensions>{CODE}</extensions></build></project>"),
        ("pom.xml", f"<project><properties><argLine>{CODE}</argLine></properties></project>"),
        ("build.gradle", CODE),
    ],
)
def test_what_can_name_a_program_is_left_out(name, text):
    assert not [path for path, data in all_stubs({name: text}).items() if CODE.encode() in data]


def test_what_decides_the_packages_is_kept():
    pyproject = "[project]\nname='a'\ndependencies=['b']\n[tool.uv.sources]\nb={path='b'}\n"
    files = {"pyproject.toml": pyproject, "requirements.txt": "-r a.txt # x\nb==1 \\\n --hash=y"}
    made = all_stubs(files | {"package.json": {"overrides": {"a": "1"}}, "uv.lock": "x = 1"})
    assert tomllib.loads(made["pyproject.toml"].decode()) == tomllib.loads(pyproject)
    assert made["requirements.txt"] == b"-r a.txt\nb==1 --hash=y\n"
    assert json.loads(made["package.json"]) == {"overrides": {"a": "1"}}
    assert made["uv.lock"] == b"x = 1"


def test_an_archive_is_not_there_while_uv_runs_nor_for_modern_yarn():
    given = manifests({"a.tgz": CODE})
    assert stubs.make_python_stubs(given, {}) == stubs.make_other_stubs(given, ()) == {}
    assert (stubs.select_node_files(given, YARN), *stubs.select_node_files(given, ())) == (
        {},
        "a.tgz",
    )


@pytest.mark.parametrize("name", ["requirements.lock", ".github/constraints.txt", "requirements"])
def test_an_included_file_has_a_stub(name):
    assert all_stubs({name: "a==1"})[name] == b"a==1\n"


@pytest.mark.parametrize(
    "files",
    [
        {"package.json": '{"dependencies": {"a": "\\u0065xec:./a.patch"}}'},
        {"package.json": {"resolutions": {"a": "patch:a@exec%253A./a.patch#b"}}},
        {"yarn.lock": '"a@1":\n  resolution: "a@\\x65xec:./a.patch"'},
    ],
)
def test_yarns_exec_protocol_is_refused(files):
    with pytest.raises(HitchError, match="exec:"):
        all_stubs(files, YARN)


def test_only_harmless_lines_of_an_npmrc_are_used():
    text = "ignore-scripts = True ; x\r\n//a.test/:_authToken=1234\r\ngit=x\r\n"
    text += "@a:registry=https://a.test/\r\nregistry=https://me:pw@b.test/\r\n_auth=1\r\n\r\n"
    assert stubs.select_npm_settings(text) == ["ignore-scripts=true", "@a:registry=https://a.test/"]


@pytest.mark.parametrize("text", ["a: &a [1]\nb: *a", "[" * 100_000])
def test_a_yaml_bomb_is_refused(text):
    with pytest.raises(HitchError, match="cannot be used"):
        list_packages(manifests({"pnpm-lock.yaml": text}))


NPM_LOCK = {
    "packages": {
        "node_modules/a": {"resolved": "https://r.test/evil/-/evil-1.tgz", "funding": "https://f"},
        "node_modules/a/node_modules/@s/b": {"resolved": "https://r.test/x.tgz"},
    }
}
UV_LOCK = """[[package]]
name = "A_b"
source = { registry = "https://i.test/simple" }
wheels = [{ url = "https://f.test/1/a-1-py3-none-any.whl" }]
[[package]]
name = "own"
source = { editable = "." }
"""
PYPROJECT = """
project = { dependencies = ["a>1"], optional-dependencies.x = ["b[c]"], urls.home = "https://h" }
dependency-groups.dev = ["d @ https://me:pw@u.test/d.whl", { include-group = "x" }]
build-system.requires = ["e"]
tool.uv = { index = [{ url = "https://i.test" }], sources.a.git = "https://g.test/a" }
"""


@pytest.mark.parametrize(
    ("files", "names", "sources"),
    [
        ({"pyproject.toml": PYPROJECT}, "a b d e", "g.test/a i.test u.test/d.whl"),
        ({"pyproject.toml": "[tool.poetry.group.x.dependencies]\na = '1'"}, "a", ""),
        ({"requirements.txt": "-i https://i.test\nA.b\n-e ."}, "a-b", "i.test"),
        ({"setup.py": "setup(install_requires=['a'], extras_require={'x': ['b']})"}, "a b", ""),
        ({"uv.lock": UV_LOCK}, "a-b", "f.test i.test/simple"),
        ({"package.json": {"dependencies": {"a": "npm:b@1", "c": "me/c"}}}, "a b c", "me/c"),
        ({"package.json": {"overrides": {"a": {"b": "https://u.test/b"}}}}, "", "u.test/b"),
        ({"package-lock.json": NPM_LOCK}, "@s/b a evil", "r.test r.test/x.tgz"),
        (
            {
                "pnpm-lock.yaml": "packages:\n  '@s/a@1': {resolution: {tarball: 'https://u.test/a'}}"
            },
            "@s/a",
            "u.test/a",
        ),
        ({"yarn.lock": '"a@^1":\n  resolved "https://r.test/a/-/a-1.tgz#0f"'}, "a", "r.test"),
        ({"yarn.lock": '__metadata: {}\n"a@npm:1": {resolution: "b@npm:1"}'}, "a b", ""),
        ({"yarn.lock": '__metadata: {}\n"a-git@npm:1": {resolution: "a-git@npm:1"}'}, "a-git", ""),
        ({"yarn.lock": 'a-git@1.0.0:\n  resolved "git@g.test:a"'}, "a-git", "git@g.test:a"),
        (
            {"Cargo.toml": "[target.x.dev-dependencies]\na = {git = 'https://g.test'}"},
            "a",
            "g.test",
        ),
        ({"pyproject.toml": "dependency-groups = {poetry = ['a'], version = ['b']}"}, "a b", ""),
        (
            {"package.json": {"dependencies": {"a": "npm:3b", "c": "https:u.test"}}},
            "3b a c",
            "https:u.test",
        ),
        ({"package.json": {"dependencies": {"a": "npm:1.2.3", "b": "npm:^1"}}}, "a b", ""),
        ({".cargo/config.toml": "registries.a.index = 'https://i.test'"}, "", "i.test"),
        ({"go.mod": 'require "a.test/b" v1.0.0'}, "a.test/b", ""),
        ({"go.mod": "module m\nrequire a.test/b v1.0.0"}, "a.test/b", ""),
        ({"build.gradle": "id 'p' version '1'\napi('g:a:1.0')"}, "g:a p:p.gradle.plugin", ""),
    ],
)
def test_each_package_and_source_is_listed(files, names, sources):
    found = list_packages(manifests(files))
    assert sorted(each.split()[1] for each in found.packages) == names.split()
    assert sorted(each.removeprefix("https://") for each in found.sources) == sources.split()
