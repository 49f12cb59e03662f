"""Which parts a project has, by its manifests."""

import json
import subprocess
from types import SimpleNamespace

import pytest

from hitch.common.errors import Code, HitchError
from hitch.environments import parts
from hitch.environments.choices import BuildChoices
from hitch.environments.discovery import discover, list_auxiliary
from hitch.environments.parts import PackageManager, ProjectPart
from hitch.environments.suggestions import devcontainer_image
from hitch.policy.load import builtin_policy
from hitch.workspace.scanning import Scanner
from support.local import Tools
from support.trees import SECRET, repository, write

NODE = '{"dependencies": {"a": "1"}}'
PROJECT = "[project]\nname = 'a'\n"


@pytest.fixture
def root(tmp_path):
    return repository(tmp_path / "app", {".gitignore": "dist/"})


@pytest.fixture
def needs(tmp_path, root):
    workspace = Tools(tmp_path / "state", root).workspace

    def find(files, **choices):
        write(root, files)
        return discover(workspace, Scanner().scan(workspace.top()), BuildChoices(**choices))

    return find


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ("package.json", {"website", "smoke-tests", "tools/lint"}),
        ("CMakeLists.txt", {"website", "smoke-tests", "tools/lint", "node"}),
        ("README.md", set()),
    ],
)
def test_a_build_can_do_without_folders_that_only_serve_the_top_one(needs, top, expected):
    folders = ("website", "smoke-tests", "tools/lint", "node", "backend", "contest")
    files = {top: NODE} | {f"{folder}/package.json": NODE for folder in folders}
    found = list_auxiliary(needs(files).parts, SimpleNamespace(folders={"": {top}}))
    assert {part.folder for part in found} == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": PROJECT, "uv.lock": ""}, ["uv"]),
        ({"pyproject.toml": PROJECT, "poetry.lock": ""}, ["poetry"]),
        ({"pyproject.toml": "[tool.ruff]", "package.json": "{}"}, []),
        ({"pyproject.toml": "project = 1\ntool = []", "setup.py": ""}, ["pip"]),
        ({"package.json": NODE, "go.mod": "", "Cargo.toml": ""}, ["cargo", "go", "npm"]),
        ({"package.json": NODE, "web/package.json": NODE}, ["npm", "npm in web"]),
        ({"package.json": '{"workspaces": ["*"]}', "web/package.json": NODE}, ["npm"]),
        ({"Cargo.toml": "", "a/Cargo.toml": ""}, ["cargo"]),
        ({"pom.xml": "<project/>", "a/pom.xml": "<project/>"}, ["maven"]),
        ({"settings.gradle.kts": "", "app/build.gradle.kts": ""}, ["gradle"]),
        ({"Cargo.toml": "", "a/Cargo.toml": "", "a/Cargo.lock": ""}, ["cargo", "cargo in a"]),
        ({"pyproject.toml": "[tool.uv.workspace]", "a/pyproject.toml": PROJECT}, ["uv"]),
        ({"dist/package.json": NODE, "docs/requirements.txt": "a", "tests/x/go.mod": ""}, []),
        ({"a/.git/HEAD": "", "a/go.mod": "", ".next/package.json": NODE}, []),
        ({"a/go.mod": "", ".c2cignore": "a/go.mod"}, []),
    ],
)
def test_the_parts(needs, files, expected):
    assert list(map(str, needs(files).parts)) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, ("pnpm", "8.15.9", "")),
        ({"yarn.lock": "# A note\n__metadata:\n"}, ("yarn", "4.19.0", "")),
        ({".nvmrc": "\ufeff# Ours\r\nv20.1.0\r\n"}, ("npm", "", "20.1.0")),
        ({".nvmrc": "lts/Iron"}, ("npm", "", "20")),
        ({".node-version": "lts/*"}, ("npm", "", "")),
        ({"package.json": '{"scripts": {"prepare": "a && yarn b"}}'}, ("yarn", "1.22.22", "")),
    ],
)
def test_the_versions_for_node(needs, files, expected):
    (part,) = needs({"package.json": NODE} | files).parts
    assert (part.manager, part.release, part.preferred) == expected


@pytest.mark.parametrize(
    ("poetry", "expected"),
    [
        ("^3.9", ">=3.9,==3.*"),
        ("~3.11.2", ">=3.11.2,==3.11.*"),
        (">= 3.8 <4", ">=3.8,<4"),
        ("3.12.*", "==3.12.*"),
        ("~2.7 || ^3.6", ""),
    ],
)
def test_poetrys_range_of_pythons(needs, poetry, expected):
    (part,) = needs({"pyproject.toml": f"[tool.poetry.dependencies]\npython = '{poetry}'"}).parts
    assert part.required == expected


def test_the_owner_adds_extras_and_skips_folders(needs):
    extras = "optional-dependencies = { Tests = [], gpu = [], docs = [] }"
    files = {"pyproject.toml": PROJECT + extras, "old/a/package.json": "broken"}
    (part,) = needs(files, extras=["gpu"], skip=["old"]).parts
    assert part.extras == ("Tests", "gpu")


def test_every_file_that_decides_is_remembered_and_no_denied_one(needs, root):
    write(root.parent, {"outside.txt": SECRET})
    files = {
        "requirements.txt": "-r a/b.txt\n-r .env\n-r ../outside.txt\n-r link.txt",
        "a/b.txt": "--constraint=../c.txt\n-r ../requirements.txt",
        "c.txt": "",
        ".env": SECRET,
        "package.json": '{"workspaces": ["examples/*"]}',
        "examples/one/package.json": "{}",
        ".npmrc": SECRET,
    }
    (root / "link.txt").symlink_to(".env")
    assert set(needs(files).manifests) == set(files) - {".env", ".npmrc"}


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("package.json", "[]", "it does not hold an object"),
        ("package.json", "[" * 100_000, "recursion"),
        ("package.json", json.dumps({"packageManager": "pnpm@git://x"}), "is not a version"),
        ("package.json", NODE[:-1] + ', "engines": {"node": "1\\""}}', "is not a version"),
        ("pyproject.toml", PROJECT + "requires-python = '--help'", "is not a version"),
        ("pyproject.toml", "[project]\nname = ", "Invalid value"),
        ("Cargo.toml", "a." * 300 + "a = 1", "over 200 dots"),
        ("requirements.txt", "#" * 2**20 + "\n", "over 1 MiB"),
    ],
    ids=range(8),
)
def test_a_manifest_that_cannot_be_used_is_named(needs, name, text, problem):
    with pytest.raises(HitchError, match=f"^a/{name} cannot be used: .*{problem}") as caught:
        needs({f"a/{name}": text})
    assert caught.value.code == Code.MANIFEST_INVALID


def test_there_is_a_limit_to_the_parts(needs):
    with pytest.raises(HitchError, match="24 is the most"):
        needs({f"m{number}/go.mod": "" for number in range(25)})


@pytest.mark.parametrize(
    ("text", "image"),
    [('{"image": "a/b:1", /* c */}', "a/b:1"), ('{"image": "a; b"}', None), ("[]", None)],
)
def test_a_devcontainers_image_is_only_ever_a_name(tmp_path, root, text, image):
    top = Tools(tmp_path / "state", write(root, {".devcontainer.json": text})).workspace.top()
    assert devcontainer_image(Scanner().scan(top)) == image


def test_workspace_info_speaks_of_dependencies_only_where_commands_run(tmp_path, root):
    write(root, {"package.json": "{"})
    found = Tools(tmp_path / "state", root)("workspace_info")["sandbox"]
    assert (found["dependencies"], "package.json" in found["hint"]) == ("invalid", True)
    reader = Tools(tmp_path / "other", root, policy=builtin_policy("write"))
    assert reader("workspace_info")["sandbox"] is None


def test_a_folders_name_stays_text_in_the_shell(tmp_path):
    folder = "a'b $(touch x) `touch x`"
    lines = parts.activation_script(
        [ProjectPart(folder=folder, manager=PackageManager.PIP)], (), ""
    )
    script = f'{lines}\nprintf %s "$VIRTUAL_ENV"'
    done = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, list(tmp_path.iterdir())) == (f"/workspace/{folder}/.venv", [])


@pytest.mark.parametrize(
    ("files", "preferred"),
    [
        ({".tool-versions": "# x\r\nnodejs 22.1.0 20\r\npython 3.12.4\r\n"}, ["22.1.0", "3.12.4"]),
        ({"mise.toml": "[tools]\nnode = {version = '24'}\npython = ['3.11']"}, ["24", "3.11"]),
        ({"mise.toml": "[tools]\nnode = 'lts'\n[hooks]\nenter = 'x'"}, ["", ""]),
        ({".nvmrc": "lts/jod", ".tool-versions": "nodejs 20\npython system"}, ["22", ""]),
    ],
)
def test_the_files_of_version_managers(needs, files, preferred):
    found = needs(files | {"package.json": NODE, "pyproject.toml": PROJECT}).parts
    assert [part.preferred for part in found] == preferred


def test_local_packages_are_followed(needs):
    files = {
        "requirements.txt": "-e .[dev]\n-e libs/a\nb @ file:./libs/b\n./missing\nrequests",
        "pyproject.toml": PROJECT,
        "libs/a/setup.py": "",
        "libs/b/pyproject.toml": "[tool.uv.sources]\nc = {path = '../../.c'}",
        ".c/pyproject.toml": PROJECT,
    }
    assert sorted(needs(files).parts[0].local_packages) == ["", ".c", "libs/a", "libs/b"]


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "-e ../sibling"},
        {"package.json": '{"dependencies": {"a": "file:../sibling"}}'},
        {"Cargo.toml": "[dependencies]\na = {path = '../sibling'}"},
        {"go.mod": "replace a.test/a => ../sibling"},
    ],
)
def test_a_package_outside_the_workspace_is_explained(needs, root, files):
    write(root.parent / "sibling", {"pyproject.toml": PROJECT})
    with pytest.raises(HitchError, match=r"needs \.\./sibling: .* out of the workspace") as caught:
        needs(files)
    assert "Serve a workspace that holds both" in caught.value.hint


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"tox.ini": "[testenv]\r\ndeps =\r\n  a>=1 # x\r\n\r\n  tox\r\n  d[e]\r\nx = y"},
            ["a>=1", "d[e]"],
        ),
        ({"tox.ini": "[base]\ndeps = a\n[testenv:tests]\ndeps = {[base]deps}"}, ["a"]),
        ({"tox.ini": "[testenv:docs]\ndeps = a"}, []),
        ({"tox.ini": "[testenv]\ndeps =\n pytest: a\n docs: b"}, ["a"]),
        (
            {"tox.ini": "[testenv]\ndeps =\n !new: a\n py27: b<2\n c1: C<2\n c2: c<3\n py3: d"},
            ["a", "d", "c"],
        ),
        (
            {
                "tox.ini": "[testenv]\ndeps =\n -r{toxinidir}/ci/a.txt\n -r ../b.txt\n -r .env",
                "ci/a.txt": "a==1 ; os_name == 'posix' \\\n  --hash=sha256:0\n-i x\nb @ git+a\n./c",
                ".env": "secret",
            },
            ["a==1 ; os_name == 'posix'"],
        ),
        (
            {".github/workflows/a.yml": "jobs:\n  a: uv pip install a==${{ matrix.a }} b; pytest"}
            | {"pyproject.toml": f"{PROJECT}[dependency-groups]\ndev = []", "uv.lock": ""},
            ["a"],
        ),
        ({"tox.toml": "[env_run_base]\ndeps = ['a', 1]"}, ["a"]),
        (
            {"pyproject.toml": f"{PROJECT}[tool.hatch.envs.test]\ndependencies = ['a', 'b @ c:/']"},
            ["a"],
        ),
        ({"setup.py": """tests_require=["a; os_name > 'a'", 'b']"""}, ["a; os_name > 'a'", "b"]),
        ({".github/workflows/a.yml": 'jobs:\n  a: pip install "tox < 4" a && tox'}, ["a"]),
        (
            {
                ".github/workflows/a.yml": "jobs:\n  a: pip install a; tox",
                "requirements-dev.txt": "",
            },
            [],
        ),
        ({"tox.ini": "[testenv]\ndeps = a", "requirements-dev.txt": ""}, ["a"]),
        ({"tox.ini": "[testenv]\ndeps = a", "uv.lock": ""}, ["a"]),
        (
            {"tox.ini": "[testenv]\ndeps = a", "uv.lock": ""}
            | {"pyproject.toml": f"{PROJECT}[dependency-groups]\ndev = []"},
            [],
        ),
    ],
)
def test_what_a_test_runner_lists_is_installed(needs, files, expected):
    (part,) = needs({"pyproject.toml": PROJECT} | files).parts
    assert list(part.test_requirements) == expected


WORKFLOW = """jobs:
  test:
    steps:
      - run: pip install -U pip a 'b>=2' --cache-dir c
      - run: pip install -e ".[speed,docs,unknown]" --group checks # .[other]
      - run: pytest
  site:
    steps:
      - run: pip install d .[other]
"""


def test_what_tox_and_the_test_jobs_of_ci_install_is_installed(needs):
    extras = "".join(f"{name} = []\n" for name in ("speed", "docs", "other", "yaml"))
    pyproject = f"{PROJECT}[project.optional-dependencies]\n{extras}[dependency-groups]\nchecks=[]"
    files = {"pyproject.toml": pyproject, "tox.ini": "[testenv]\nextras =\n  yaml\n  x: other"}
    found = needs(files | {".github/workflows/ci.yml": WORKFLOW})
    (part,) = found.parts
    assert (part.extras, part.groups) == (("speed", "yaml"), ("checks",))
    assert (part.optional, part.test_requirements) == (("checks", "speed", "yaml"), ("a", "b>=2"))
    assert sorted(found.manifests) == ["pyproject.toml", "tox.ini"]
    assert needs({}, extras=("yaml",)).parts[0].optional == ("checks", "speed")


WITH_EXTRAS = f"""{PROJECT}dependencies = ["attrs"]
[project.optional-dependencies]
test = ["Click"]
all = ["a[cli,yaml]"]
cli = ["click", "PyYAML>=6", "attrs"]
yaml = ["pyyaml"]
images = ["Pillow"]
docs = ["sphinx"]
[dependency-groups]
dates = ["python-dateutil"]
"""


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"tests/test_a.py": "import yaml"}, ["yaml"]),
        (
            {"a/conftest.py": "\ufefffrom PIL import Image\r\nimport dateutil.tz"},
            ["dates", "images"],
        ),
        ({"tests/test_a.py": "import a\nimport attr\nimport click\nimport sphinx\nimport b"}, []),
        ({"tests/test_a.py": "try:\n    import yaml"}, []),
        ({"tests/test_a.py": "pytest.importorskip('yaml')\nimport yaml"}, []),
        ({"a/config.py": "import yaml"}, []),
        ({"Justfile": "a:\n  uv run --extra cli a\n  uv run --extra yaml pytest"}, ["yaml"]),
        ({"tests/test_a.py": "import yaml", ".c2cignore": "tests/"}, []),
    ],
)
def test_a_build_installs_the_extras_that_tests_import_from(tmp_path, root, files, expected):
    write(root, files | {"pyproject.toml": WITH_EXTRAS})
    workspace = Tools(tmp_path / "state", root).workspace
    found = discover(workspace, Scanner().scan(workspace.top()), BuildChoices(), workspace.top())
    assert list(found.parts[0].optional) == expected
    # Editing a test makes nothing stale.
    assert list(found.manifests) == ["pyproject.toml"]


@pytest.mark.parametrize(
    ("name", "top"),
    [
        ("package.json", {"package.json": '{"workspaces": ["./p/*", "q/**", "!**/no/**"]}'}),
        ("package.json", {"package.json": '{"workspaces": {"packages": ["p/*/", "q/*/*/*/*"]}}'}),
        (
            "package.json",
            {"pnpm-workspace.yaml": "packages:\r\n- 'p/*' # x\r\n\r\n- q/a/**\r\nb: c"},
        ),
        ("package.json", {"pnpm-workspace.yaml": 'packages: ["p/*", q/a/b/c/d]'}),
        ("Cargo.toml", {"Cargo.toml": "workspace.members = ['p/*', 'q/a/b/c/d']"}),
        ("pyproject.toml", {"pyproject.toml": "tool.uv.workspace.members = ['p/*', 'q/a/*/*/*']"}),
    ],
)
def test_every_member_is_a_manifest_wherever_it_lies(needs, name, top):
    members = [f"p/docs/{name}", f"p/skipped/{name}", f"q/a/b/c/d/{name}"]
    files = dict.fromkeys([name, *members, f"q/no/b/c/d/e/{name}"], "{}" * name.endswith("json"))
    locks = dict.fromkeys(["p/docs/yarn.lock", "p/docs/Cargo.lock", "p/docs/uv.lock"], "")
    found = needs(files | locks | top, skip=("p/skipped",)).manifests
    assert sorted(path for path in found if path.endswith(f"/{name}")) == members


@pytest.mark.parametrize("filler", [" ", "=", "1", "-1", "a/", "./", "\n", "\u0663"])
def test_a_hostile_manifest_gets_an_answer(needs, root, filler):
    """A regular expression that backtracks on one of these would run into the test's timeout."""
    text = filler * (400_000 // len(filler))
    poetry = f"[tool.poetry.dependencies]\npython = {json.dumps(text)}"[:900_000]
    for name, content in {
        "go.mod": text,
        "requirements.txt": text,
        ".python-version": text,
        ".tool-versions": f"python {text}",
        "tox.ini": f"[testenv]\ndeps={text}",
        "pnpm-workspace.yaml": f"packages:{text}",
        ".github/workflows/a.yml": f"jobs:\n a: pytest; pip install {text}",
        "build.gradle": f"JavaLanguageVersion.of({text})",
        "pyproject.toml": poetry,
    }.items():
        try:
            needs({"package.json": NODE, "setup.py": "", name: content})
        except HitchError as error:
            code = error.code
        else:
            code = None
        assert code in (None, Code.MANIFEST_INVALID)
        (root / name).unlink()
