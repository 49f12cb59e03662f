"""Dependencies from git, through a company's proxy, from the past, or in the project itself."""

import json
import os
import ssl
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from hitch_cli.admin.environments.network import make_certificates
from hitch_cli.admin.environments.stubs import SCRIPTS
from support.building import ANSWER, IMAGE_NODE, Owner
from support.company import serving_git, serving_proxy
from support.index import BASIC, LOGIN, serving
from support.trees import SECRET, git, repository, write

pytestmark = [pytest.mark.extended, pytest.mark.timeout(900)]

CRATE = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
RUST_TEST = "#[test]\nfn it() { assert_eq!(lib::VALUE, 7); }\n"
LIBRARY = {
    "pyproject.toml": "[project]\nname='lib'\nversion='1'\n"
    "[build-system]\nrequires=[]\nbuild-backend='backend'\nbackend-path=['.']",
    "backend.py": (SCRIPTS / "stub_backend.py").read_text(),
    "backend.txt": "Metadata-Version: 2.1\nName: lib\nVersion: 1\n",
    "package.json": '{"name": "lib", "version": "1.0.0"}',
    "index.js": "module.exports = 7",
    "Cargo.toml": CRATE.format("lib"),
    "src/lib.rs": "pub const VALUE: u8 = 7;\n",
    "go.mod": "module git.corp.test/lib.git\n\ngo 1.20\n",
    "lib.go": "package lib\n\nconst Value = 7\n",
}
HAS_PYTHON_LIBRARY = "python -c 'import importlib.metadata as m; m.version(\"lib\")'"
HAS_NODE_LIBRARY = "test $(node -p 'require(`lib`)') = 7"
PROJECT = "[project]\nname='a'\nversion='1'\nrequires-python='>=3.9'\ndependencies=['lib @ GIT']\n"


def node(**fields):
    return {"package.json": json.dumps({"dependencies": {"lib": "GIT"}, **fields}), **IMAGE_NODE}


@pytest.fixture(scope="module")
def owner(served, index):
    return Owner(served.hitch, index)


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    """A folder with a company's certificates and its library, and its git server's port."""
    folder = tmp_path_factory.mktemp("company")
    authority, identity = make_certificates(["127.0.0.1", "git.corp.test", "index.corp.test"])
    system = Path(ssl.get_default_verify_paths().cafile).read_bytes()
    write(folder, {"ca.pem": system + b"\n" + authority, "identity.pem": identity})
    git(repository(folder / "lib", LIBRARY), "tag", "v1.0.0")
    with serving_git(folder, folder / "identity.pem") as port:
        yield folder, port


@pytest.fixture
def logins(owner):
    lines = (f"machine {h} login me password {SECRET}\n" for h in ("127.0.0.1", "git.corp.test"))
    write(owner.hitch.home, {".netrc": "".join(lines)})
    (owner.hitch.home / ".netrc").chmod(0o600)
    yield
    (owner.hitch.home / ".netrc").unlink()


def check(project, script):
    result = project.sh(script, timeout_ms=300_000, wait_ms=44_000)
    assert result["exitCode"] == 0, str(result)
    assert project.sh(f"grep -rs -e {SECRET} -e {BASIC} . | head -c 200")["stdout"] == ""


FROM_GIT = {
    "pip": ({"requirements.txt": "lib @ GIT"}, HAS_PYTHON_LIBRARY),
    "pip, by tag": ({"requirements.txt": "GIT@v1.0.0#egg=lib"}, HAS_PYTHON_LIBRARY),
    "uv": ({"pyproject.toml": f"{PROJECT}[tool.uv]\npackage=false"}, HAS_PYTHON_LIBRARY),
    "poetry": (
        {"pyproject.toml": f"{PROJECT}[tool.poetry]\npackage-mode=false"},
        HAS_PYTHON_LIBRARY,
    ),
    "npm": (node(), HAS_NODE_LIBRARY),
    "pnpm": (node(packageManager="pnpm@10.34.10"), HAS_NODE_LIBRARY),
    "yarn-classic": (node(packageManager="yarn@1.22.22"), HAS_NODE_LIBRARY),
    "yarn": (
        node(packageManager="yarn@4.19.0") | {".yarnrc.yml": "approvedGitRepositories: ['URL']"},
        HAS_NODE_LIBRARY,
    ),
    "cargo": (
        {
            "Cargo.toml": CRATE.format("a") + '[dependencies]\nlib = { git = "URL" }',
            "src/lib.rs": RUST_TEST,
        },
        "cargo test",
    ),
}


@pytest.mark.parametrize("manager", FROM_GIT)
def test_a_dependency_from_a_private_git_server(served, owner, company, logins, manager):
    (folder, port), (files, script) = company, FROM_GIT[manager]
    url = f"https://127.0.0.1:{port}/lib.git"
    spelled = {n: t.replace("GIT", "git+URL").replace("URL", url) for n, t in files.items()}
    project = served.project(spelled)
    owner.build(project, "--index", url, PIP_CERT=str(folder / "ca.pem"))
    check(project, script)


def test_the_fetch_clones_no_repository_from_its_own_files(served, owner):
    project = served.project({"requirements.txt": "lib @ git+file:///workspace/lib"})
    assert "transport 'local' not allowed" in owner.failure(project)["message"]


def test_a_build_goes_through_a_companys_proxy(served, owner, company, logins):
    (folder, port), asked = company, set()
    files = node() | {"requirements.txt": "hitch-answer"}
    files["package.json"] = files["package.json"].replace(
        "GIT", "git+https://git.corp.test/lib.git"
    )
    project = served.project(files)
    with serving(folder / "identity.pem") as index:
        ports = {"git.corp.test": port, "index.corp.test": urlsplit(index.url).port}
        with serving_proxy(ports, asked) as proxy:
            settings = {
                "https_proxy": f"http://{LOGIN}@127.0.0.1:{proxy}",
                "PIP_INDEX_URL": "https://index.corp.test/simple",
                "PIP_EXTRA_INDEX_URL": "https://index.corp.test/simple",
                "PIP_CERT": str(folder / "ca.pem"),
            }
            owner.build(project, "--index", "https://git.corp.test", **settings)
    assert asked == set(ports)
    check(project, f"python -c '{ANSWER}' && {HAS_NODE_LIBRARY}")


def test_what_no_file_pins_is_chosen_as_of_the_last_commit(served, owner):
    """It asks the machine's own indexes, which give dates. The stand-in gives none."""
    files = {"requirements.txt": "idna", "package.json": '{"dependencies": {"semver": "7"}}'}
    # The setuptools of that day asks for wheel, and cannot make an editable install.
    files["setup.py"] = "import setuptools; setuptools.setup(name='a', py_modules=[])"
    project = served.project(files | IMAGE_NODE | {".python-version": "3.11"})
    dated = os.environ | {"GIT_COMMITTER_DATE": "2022-01-01T12:00:00Z"}
    author = ["-c", "user.name=Owner", "-c", "user.email=owner@example.com"]
    amend = ["git", *author, "commit", "--amend", "--no-edit"]
    subprocess.run(amend, cwd=project.root, env=dated, check=True, capture_output=True)
    assert owner.build(project)["built"]["notes"] == []
    show = "python -c 'import idna; print(idna.__version__)'; semver | head -n 1"
    assert project.out(show).split() == ["3.3", "SemVer", "7.3.5"]

    pyproject = "[project]\nname='a'\nversion='1'\noptional-dependencies.fast=['hitch-answer>9']"
    more = {"pyproject.toml": pyproject, "tox.ini": "[testenv]\nextras = fast"}
    (project.root / "setup.py").unlink()
    write(project.root, more | {"requirements.txt": "hitch-answer"})
    assert owner.build(project)["built"]["notes"] == [
        "pip: It has the newest packages. Those of 2022-01-02 failed.",
        "pip: It lacks fast, which failed.",
    ]
    assert project.out(f"python -c '{ANSWER}'") == "2.0\n"


def test_a_back_end_that_wants_a_network_is_done_without(served, owner):
    pyproject = """
        project = {name = "shop", dynamic = ["version"], dependencies = ["hitch-answer==1.0"]}
        build-system = {requires = [], build-backend = "backend", backend-path = ["."]}
    """
    files = {"pyproject.toml": pyproject, "src/shop.py": ""}
    project = served.project(
        files | {"backend.py": "import socket; socket.getaddrinfo('a.invalid', 1)"}
    )
    assert "wants a network" in owner.build(project)["built"]["notes"][0]
    assert project.out(f"python -c 'import shop; {ANSWER}'") == "1.0\n"
    write(project.root, {"backend.py": "raise SystemExit('broken')"})
    assert owner.failure(project)["code"] == "BUILD_FAILED"


def test_peer_dependencies_that_conflict_are_installed_all_the_same(served, owner):
    package = {"dependencies": {"acorn": "5.7.4", "acorn-jsx": "5.3.2"}}
    project = served.project({"package.json": json.dumps(package)} | IMAGE_NODE)
    assert "--legacy-peer-deps" in owner.build(project)["built"]["notes"][0]
    assert project.out("node -p 'require(`acorn`).version'").startswith("5.7.")


def test_vendored_crates_and_modules_need_no_index(served, owner):
    source = '[source.crates-io]\nreplace-with = "own"\n[source.own]\ndirectory = "vendor"\n'
    files = {
        "cli/Cargo.toml": CRATE.format("a") + '[dependencies]\nlib = "1"',
        "cli/src/lib.rs": RUST_TEST,
        "cli/.cargo/config.toml": source,
        "cli/vendor/lib/.cargo-checksum.json": '{"files": {}}',
        **{f"cli/vendor/lib/{name}": LIBRARY[name] for name in ("Cargo.toml", "src/lib.rs")},
        "svc/go.mod": "module svc\n\ngo 1.22\n\nrequire corp.test/lib v1.0.0\n",
        "svc/vendor/modules.txt": "# corp.test/lib v1.0.0\n## explicit\ncorp.test/lib\n",
        "svc/vendor/corp.test/lib/lib.go": LIBRARY["lib.go"],
        "svc/a_test.go": 'package a\nimport ("testing"; "corp.test/lib")\n'
        "func TestIt(t *testing.T) { t.Log(lib.Value) }",
    }
    project, before = served.project(files), len(owner.index.asked)
    owner.build(project)
    assert len(owner.index.asked) == before
    check(project, "(cd cli && cargo test && cargo clippy && cargo fmt) && cd svc && go test")


def test_java_comes_in_the_version_that_is_asked_for(served, owner):
    main = "class A { public static void main(String[] a) { System.out.print(7); } }"
    files = {"build.gradle": "plugins { id 'java' }", "src/main/java/A.java": main}
    project = served.project(files | {".java-version": "17", ".gitignore": "build\n.gradle"})
    owner.build(project, "--toolchain", "maven")
    check(
        project,
        "mvn -v | grep 'Java version: 17' && gradle test && java -cp build/classes/java/main A",
    )
