"""The test, lint and format commands that `workspace_info` suggests."""

import json
import shlex

import pytest

from hitch.reading import source_folder
from hitch.reading.commands import search
from hitch.sandbox.jobs.testing import detect_tests
from support.trees import repository, write

PYTEST = "test: python -m pytest"
CMAKE = (
    "test: sh -c 'cmake -S . -B .hitch-cache/cmake{} && cmake --build .hitch-cache/cmake -j 4"
    " && ctest --test-dir .hitch-cache/cmake --output-on-failure --no-tests=error'"
)
MESON = (
    "test: sh -c 'meson setup .hitch-cache/meson{} && meson compile -C .hitch-cache/meson -j 4"
    " && meson test -C .hitch-cache/meson --print-errorlogs'"
)
GO = ["test: go test ./...", "lint: go vet ./...", "format_check: gofmt -l ."]


def package(scripts=None, **fields):
    return json.dumps({"scripts": scripts or {}, **fields})


def suggested(tools, path="."):
    """Returns a line for each command, and checks that `test_status` would know the tests."""
    lines = []
    for each in tools("workspace_info", path=path)["commands"]:
        assert detect_tests(each["command"]) == ("decisive" if each["purpose"] == "test" else None)
        place = "" if each["cwd"] == "." else f" in {each['cwd']}"
        mark = " (note)" if "note" in each and each["command"][0] != "gofmt" else ""
        lines.append(f"{each['purpose']}{place}: {shlex.join(each['command'])}{mark}")
    return lines


PROJECTS = {
    "ruff and mypy": (
        {
            "pyproject.toml": '[dependency-groups]\ndev = ["Ruff>=1", "mypy"]\n'
            '[tool.ruff]\nfix = true\n[tool.mypy]\nfiles = ["a"]\n',
            "tests/unit/test_a.py": "",
        },
        [
            PYTEST,
            "lint: ruff check --no-fix .",
            "lint: mypy",
            "format_check: ruff format --check .",
            "format_write: ruff format .",
        ],
    ),
    "what tox would run": (
        {
            "tox.ini": "[testenv]\ncommands =\n  python -m unittest\n  flake8 shop gone\n"
            "  black --check shop tests\n  mypy --config-file conf -p shop\n  # ruff check\n",
            "requirements/dev.txt": "flake8\r\nblack==25\r\nmypy\r\n",
            **dict.fromkeys(("shop/a.py", "tests/test_a.py", "conf"), ""),
        },
        [
            "test: python -m unittest discover -s tests",
            "lint: flake8 shop",
            "lint: mypy shop",
            "format_check: black --check shop tests",
            "format_write: black shop tests",
        ],
    ),
    "pyright's fork": (
        {"pyproject.toml": '[dependency-groups]\ndev = ["basedpyright"]\n[tool.pyright]\n'},
        [PYTEST, "lint: basedpyright"],
    ),
    "pyright's settings for an editor": ({"pyproject.toml": "[tool.pyright]\n"}, [PYTEST]),
    "a linter that only pre-commit installs": (
        {"setup.py": "", ".pre-commit-config.yaml": "repos:\n- hooks:\n  - id: ruff-check\n"},
        [PYTEST, "lint: ruff check --no-fix . (note)"],
    ),
    "Django": (
        {"manage.py": "import django", "requirements.txt": "pytest"},
        ["test: python manage.py test"],
    ),
    "Django with pytest": (
        {"manage.py": "import django", "requirements.txt": "pytest_django"},
        [PYTEST],
    ),
    "a Django app whose plugin only tox lists": (
        {
            "tox.ini": "[testenv]\nsetenv = DJANGO_SETTINGS_MODULE = tests.conf\n"
            "commands = pytest\ndeps =\n  pytest-django\n",
            **dict.fromkeys(("tests/conf.py", "tests/test_a.py"), ""),
        },
        [f"{PYTEST} --ds=tests.conf"],
    ),
    "a Django app": (
        {
            "tox.ini": "[testenv]\nsetenv = DJANGO_SETTINGS_MODULE = tests.conf\n"
            "commands = coverage run -m django test -v2 {posargs:tests} --parallel auto\n",
            **dict.fromkeys(("tests/conf.py", "tests/test_a.py"), ""),
        },
        ["test: python -m django test tests --settings=tests.conf"],
    ),
    "a Django app with a site for its tests": (
        {
            "tox.ini": "commands = python demo/manage.py test\n  django-admin test --settings=no\n"
            "  coverage run ./tests/manage.py test core \\\n more\n",
            **dict.fromkeys(("tests/manage.py", "demo/manage.py"), ""),
        },
        ["test: python tests/manage.py test core more"],
    ),
    "a Django app with pytest": (
        {
            "tox.ini": "setenv =\n DJANGO_SETTINGS_MODULE=tests.conf\ncommands = pytest",
            "requirements.txt": "pytest-django",
            **dict.fromkeys(("tests/conf.py", "tests/test_a.py"), ""),
        },
        [f"{PYTEST} --ds=tests.conf"],
    ),
    "tests inside the package": (
        dict.fromkeys(("setup.py", "a/__init__.py", "a/tests/b_test.py"), "")
        | {"Makefile": "test:"},
        [PYTEST],
    ),
    "a script that runs the tests": (
        dict.fromkeys(("setup.py", "runtests.py", "tests/test_a.py"), ""),
        ["test: python runtests.py"],
    ),
    "a script beside pytest's settings": (
        dict.fromkeys(("pytest.ini", "runtests.py"), ""),
        [PYTEST],
    ),
    "unittest with its own pattern": (
        {
            "pyproject.toml": "[tool.hatch.envs.test.scripts]\n"
            """test = 'python -m unittest discover -s shop -p "*tests.py"'""",
            "shop/tests/a_tests.py": "",
        },
        ["test: python -m unittest discover -s shop -p '*tests.py'"],
    ),
    "the folders that tox gives pytest": (
        {
            "tox.ini": 'commands = pytest --cov shop -p x {posargs:"{toxinidir}/tests" $(id) gone}',
            **dict.fromkeys(("shop/a.py", "tests/test_a.py", "bench/test_b.py", "x", "$(id)"), ""),
        },
        [f"{PYTEST} tests"],
    ),
    "an application's mode": (
        {"pytest.ini": "", "scripts/test.sh": "A=1 APP_ENV=test coverage run -m pytest"},
        ["test: env APP_ENV=test python -m pytest"],
    ),
    "a stray file of tests": (
        dict.fromkeys(("setup.py", "tests/test_a.py", "extra/test_b.py"), ""),
        [f"{PYTEST} tests"],
    ),
    "a package's tests beside its benchmarks": (
        {"tox.ini": "deps =\n pytest\ncommands=pytest a/tests"}
        | dict.fromkeys(("a/__init__.py", "a/tests/test_a.py"), ""),
        [f"{PYTEST} a/tests"],
    ),
    "a task that runs only some tests": (
        {"tox.ini": "commands = pytest tests/slow", "tests/slow/test_a.py": ""},
        [PYTEST],
    ),
    "pytest's own paths": (
        {"tox.ini": "commands = pytest a\n[pytest]\ntestpaths = a b", "a/test_a.py": ""},
        [PYTEST],
    ),
    "Node with a Python helper": (
        {"requirements.txt": "mkdocs", "test/a.js": "", "package.json": package({"test": "ava"})},
        ["test: npm test"],
    ),
    "scripts are judged by their text": (
        {
            "yarn.lock": "",
            "package.json": package(
                {"lint": "run-s lint:*", "lint:js": "eslint --fix .", "typecheck": "tsc"}
                | {"format": "prettier -l .", "fmt": "yarn format --write"}
            ),
        },
        [
            "lint: yarn run typecheck",
            "format_check: yarn run format",
            "format_write: yarn run fmt",
            "lint_fix: yarn run lint",
        ],
    ),
    "tools without scripts": (
        {"package.json": package(devDependencies={"xo": "1", "prettier": "3"}, prettier={})},
        [
            "lint: npx xo",
            "format_check: npx prettier --check .",
            "format_write: npx prettier --write .",
        ],
    ),
    "a Cargo workspace": (
        {"Cargo.toml": "[workspace]\n", "crates/a/Cargo.toml": ""},
        [
            "test: cargo test --workspace",
            "lint: cargo clippy --workspace --all-targets",
            "format_check: cargo fmt --all --check",
            "format_write: cargo fmt --all",
        ],
    ),
    "Go before Make": (
        {"go.mod": "", "Makefile": "test:\n\tgo test\n"},
        [*GO, "format_write: go fmt ./..."],
    ),
    "CMake before Make": (
        {
            "CMakeLists.txt": 'project(Shop C)\noption(SHOP_BUILD_TESTS "Tests" OFF)\n'
            'option(ENABLE_FUZZ_TESTS "Fuzz" OFF)\noption(BUILD_TESTING "" ON)\nenable_testing()',
            "Makefile": "test: demo\n",
            "lib/CMakeLists.txt": "project(lib)\nadd_test(a a)",
            "lib/Makefile": "test:\n",
        },
        [CMAKE.format(" -DSHOP_BUILD_TESTS=ON")],
    ),
    "CMake with tests in a folder": (
        {"CMakeLists.txt": "PROJECT(a)", "tests/CMakeLists.txt": "gtest_discover_tests(a)"},
        [CMAKE.format("")],
    ),
    "CMake with a switch that is no plain option": (
        {"CMakeLists.txt": "project(a)\nif (A_BUILD_TESTS AND B)\nenable_testing()"},
        [CMAKE.format(" -DA_BUILD_TESTS=ON")],
    ),
    "CMake with documentation": (
        {"CMakeLists.txt": 'project(a)\noption(A_BUILD_DOCS "" ON)\noption(DOC "")\nadd_test(a)'},
        [CMAKE.format(" -DA_BUILD_DOCS=OFF")],
    ),
    "CMake with a target in place of CTest": (
        {"CMakeLists.txt": "project(a)\nADD_CUSTOM_TARGET(test ./run.sh)"},
        [
            CMAKE.format("").split("ctest")[0]
            + "cmake --build .hitch-cache/cmake -j 4 --target test'"
        ],
    ),
    "CMake with one program of tests": (
        {"CMakeLists.txt": "project(a)", "test/CMakeLists.txt": "add_executable(all a.c)"},
        [CMAKE.format("").split("ctest")[0] + ".hitch-cache/cmake/test/all'"],
    ),
    "CMake only for the tests": (
        {"test/CMakeLists.txt": "project(a)\nadd_executable(a_test a.c)\nadd_executable(b b.c)"},
        [
            CMAKE.format("").replace("test:", "test in test:").split("ctest")[0]
            + ".hitch-cache/cmake/a_test'"
        ],
    ),
    "CMake with a target that only lints": (
        {"CMakeLists.txt": "project(a)\nadd_custom_target(check cppcheck)\nenable_testing()"},
        [CMAKE.format("")],
    ),
    "Make in the folder of tests": ({"test/Makefile": "test:\n"}, ["test in test: make test"]),
    "a root that runs its members' fixes": (
        {
            "package.json": package({"lint": "turbo run lint"}),
            "a/package.json": package({"lint": "biome check --write"}),
        },
        ["lint_fix: npm run lint", "lint_fix in a: npm run lint"],
    ),
    "Meson": (
        {
            "meson.build": "project('a', 'c')\nsubdir('lib')",
            "lib/meson.build": "test('a', a)",
            "subprojects/b/meson.build": "project('b')\ntest('b', b)",
            "meson_options.txt": "option('tests', type: 'boolean', value: true)",
        },
        [MESON.format("")],
    ),
    "Meson with tests that are off": (
        {
            "meson.build": "project('a')\nif get_option('tests')\n  subdir('src/tests')\nendif",
            "meson.options": "option('tests',\n  value : false)\noption('fuzz', value: false)\n"
            "option('unit-tests', value: 'disabled')\noption('tests;id', value: false)",
        },
        [MESON.format(" -Dtests=true -Dunit-tests=enabled")],
    ),
    "CMake with no project": (
        {"CMakeLists.txt": "cmake_minimum_required(VERSION 3.15)\nenable_testing()"},
        [CMAKE.format("")],
    ),
    "Meson without tests": ({"meson.build": "project('a')\n# test('a', a)"}, []),
    "CMake without tests": (
        {"CMakeLists.txt": "project(a)\n# enable_testing()", "tests/test_a.py": ""},
        [],
    ),
    "Make": (
        {
            "Makefile": "test: image\nimage:\n\t@docker build .\ncheck all: a\n\t./a\n\n"
            "lint:\n\tcppcheck .\nfmt:\n\tclang-format -i *.c\nfmt-check:\n\t./check\n"
        },
        [
            "test: make check",
            "lint: make lint",
            "format_check: make fmt-check",
            "format_write: make fmt",
        ],
    ),
}


@pytest.mark.parametrize(("files", "commands"), PROJECTS.values(), ids=PROJECTS)
def test_the_commands_of_a_project(tools, root, files, commands):
    write(root, files)
    assert suggested(tools) == commands


@pytest.mark.parametrize(
    ("scripts", "command"),
    [
        ({"test": "vitest run"}, "npm test"),
        ({"test": "tsc && vitest --coverage"}, "npm test -- --run"),
        ({"test": "react-scripts test"}, "npm test -- --watchAll=false"),
        ({"test": "jest --watch"}, "npm test -- --watch=false"),
        ({"test": "ng test"}, "npm test -- --watch=false (note)"),
        ({"test": "mocha -w", "test:ci": "mocha"}, "npm run test:ci"),
        ({"test": "npm run a", "a": "npm test; jest --watch", "unit": "jest"}, "npm run unit"),
        ({"test": "playwright test", "test:unit": "jest"}, "npm run test:unit"),
        ({"test": "jest", "pretest": "docker compose up", "tests": "jest"}, "npm run tests"),
        ({"test": "jest", "posttest": "npm audit"}, "npm test --ignore-scripts (note)"),
        (
            {"test": "vitest", "pretest": "npm run a", "a": "npx -y @a/b@'>=2' c"},
            "npm test --ignore-scripts -- --run (note)",
        ),
        ({"test": "jest", "pretest": "npx @a/b c@2", "posttest": "node audit.js"}, "npm test"),
        ({"test": "tap", "posttest": "npm run -s lint"}, "npm test --ignore-scripts (note)"),
        (
            {"test": "run-s a unit", "a": "eslint", "test-ci": "tap", "unit": "tap"},
            "npm run test-ci",
        ),
        ({"test": "xo && tap", "unit": "tap"}, "sh -c tap (note)"),
        (
            {"test": "tap", "pretest": "xo && tsc"},
            "sh -c 'tsc && npm test --ignore-scripts' (note)",
        ),
        (
            {"test": "npm run safe && tsc && jest", "safe": "npm audit", "pretest": "node a"},
            "sh -c 'npm run pretest && tsc && jest' (note)",
        ),
        (
            {"test": "npm run a:lint && npm run spec && npm run b", "a:lint": "$(b)"}
            | {"spec": "mocha", "b": "karma start"},
            "npm run spec (note)",
        ),
        (
            {"test": "run-p -l test:*", "test:a": "tsc --noEmit", "test:b": "ava", "test:c": "tsd"}
            | {"test:browser": "node a", "test:b:watch": "ava"},
            "sh -c 'npm run test:b && npm run test:c' (note)",
        ),
        ({"test": "pnpm run /^test:/", "test:a": "xo", "test:b": "uvu"}, "pnpm run test:b (note)"),
        ({"test": "eslint . && vitest"}, "sh -c 'vitest --run' (note)"),
        ({"test": "xo && node --test"}, "node --test (note)"),
        (
            {"test": "mocha 'out/*.js'", "build": "tsc && npm test", "compile": "tsc"},
            "sh -c 'npm run compile && npm test'",
        ),
        ({"test": "tsc && mocha out/*.js", "build": "tsc"}, "npm test"),
        ({"test": "node a.test.js", "build": "tsc"}, "sh -c 'npm run build && npm test'"),
        ({"test": "jest", "prepare": "yarn build"}, "yarn test"),
        ({"test": "xo && cd a && ava"}, "npm test"),
        ({"test": "xo && tsc"}, "npm test"),
        ({"test": "npm test && xo"}, "npm test (note)"),
        (
            {"test": "npm run build && karma start", "build": "tsc"},
            "npm test -- --single-run (note)",
        ),
        ({"test": "npm audit && jest $(x)"}, None),
        ({"test": "docker compose up && jest"}, "sh -c jest (note)"),
        ({"test": "bun test"}, None),
        ({"test": 'echo "Error: no test specified" && exit 1'}, None),
    ],
)
def test_a_node_test_ends_by_itself_and_needs_no_network(tools, root, scripts, command):
    write(root, {"package.json": package(scripts)})
    assert suggested(tools) == ([f"test: {command}"] if command else [])


@pytest.mark.parametrize(
    ("files", "manager", "for_all"),
    [
        ({"package.json": package(workspaces=[])}, "npm", "npm test --workspaces --if-present"),
        ({"pnpm-workspace.yaml": ""}, "pnpm", "pnpm --recursive test"),
        ({"package.json": package(workspaces=[]), "yarn.lock": ""}, "yarn", None),
        (
            {"package.json": package(workspaces=[], packageManager="yarn@4.1.0")},
            "yarn",
            "yarn workspaces foreach --all run test",
        ),
        ({"package.json": "{}", "yarn.lock": ""}, "npm", None),
    ],
)
def test_a_member_uses_the_manager_of_its_workspace(tools, root, files, manager, for_all):
    write(root, files | {"packages/a/package.json": package({"test": "jest"})})
    member = [f"test in packages/a: {manager} test"]
    assert suggested(tools) == ([f"test: {for_all}"] if for_all else []) + member
    assert suggested(tools, "packages/a") == member


@pytest.mark.parametrize(
    ("manager", "command"),
    [
        ("pnpm@9.0.0", "sh -c 'pnpm run pretest && npm test --ignore-scripts' (note)"),
        ("yarn@4.0.0", "yarn test"),
    ],
)
def test_hooks_are_skipped_only_where_they_would_run(tools, root, manager, command):
    scripts = {"pretest": "tsc", "test": "jest", "posttest": "npm audit"}
    write(root, {"package.json": package(scripts, packageManager=manager)})
    assert suggested(tools) == [f"test: {command}"]


@pytest.mark.parametrize(
    ("jobs", "main", "command"),
    [
        ("a: npm run build && npm test", "out/a.js", "sh -c 'npm run build && npm test'"),
        ("a: npm run build && npm test", "a.js", "npm test"),
        ("a: npm test && npm run build", "out/a.js", "npm test"),
        ("a: npm run build\n  b: npm test", "out/a.js", "npm test"),
    ],
)
def test_a_package_is_built_first_if_its_ci_does_that(tools, root, jobs, main, command):
    files = {"package.json": package({"build": "tsc", "test": "jest"}, main=main), "a.js": ""}
    write(root, files | {".github/workflows/ci.yml": f"jobs:\n  {jobs}\n"})
    assert suggested(tools) == [f"test: {command}"]


def test_unit_tests_are_chosen_where_the_others_need_an_engine(tools, root):
    scripts = {"test": "jest", "test:unit": "jest unit"}
    write(root, {"package.json": package(scripts, devDependencies={"@testcontainers/redis": "1"})})
    assert suggested(tools) == ["test: npm run test:unit"]


def test_a_step_finds_the_programs_of_its_own_package(tools, root):
    files = {
        "package.json": package(workspaces=[]),
        "a/package.json": package({"test": "xo && ava"}, devDependencies={"ava": "1"}),
        "b/package.json": package({"test": "xo && c8 ava"}),
    }
    write(root, files)
    assert suggested(tools) == [
        "test in a: npx ava (note)",
        """test in b: sh -c 'export PATH="$PWD/node_modules/.bin:$PATH" && c8 ava' (note)""",
    ]


def test_swift_comes_after_the_tests_that_can_run(tools, root):
    write(root, {"Package.swift": "", "CMakeLists.txt": "project(a)\nenable_testing()"})
    assert suggested(tools) == [CMAKE.format(""), "test: swift test"]


def test_autotools(tools, root):
    write(root, {"configure.ac": "", "Makefile.am": ""})
    assert suggested(tools) == ["test: sh -c 'autoreconf -i && ./configure && make -j 4 check'"]


def test_parts_in_folders(tools, root):
    files = {
        "pyproject.toml": "[tool.uv.workspace]\n",
        "backend/pyproject.toml": '[project]\ndependencies = ["flake8"]\n',
        "backend/tests/test_a.py": "",
        "frontend/package.json": package({"test": "vitest"}),
        "frontend/pnpm-lock.yaml": "",
        ".gitignore": "out/\n",
    }
    left_out = ("examples/a", "out", ".cache", "node_modules/a", "a/b/c/d")
    repository(root, files)
    write(root, {f"{folder}/go.mod": "" for folder in left_out})
    repository(root / "nested", {"go.mod": ""})
    assert suggested(tools) == [
        "test in backend: python -m pytest",
        "test in frontend: pnpm test --run",
        "lint in backend: flake8 .",
    ]
    assert tools("workspace_info")["testCommand"] is None
    assert tools("workspace_info", path="frontend")["testCommand"] == ["pnpm", "test", "--run"]


def test_denied_files_suggest_nothing(tools, root):
    write(root, {"a/go.mod": "", "b/go.mod": "", "c/Makefile": "test:\n", "private": "test:\n"})
    (root / "Makefile").symlink_to("private")
    assert {"test: make test", "test in a: go test ./..."} <= set(suggested(tools))
    write(root, {".c2cignore": "a/\nb/go.mod\nprivate\n"})
    assert suggested(tools) == ["test in c: make test"]


def test_the_text_of_a_manifest_adds_no_option_or_shell_syntax(tools, root):
    files = {
        "CMakeLists.txt": 'project(a)\noption($(id)_BUILD_TESTS "" OFF)\ninclude(CTest)',
        "requirements.txt": "flake8",
        "tox.ini": "commands = flake8 --output=x $(id) hidden ok",
        ".c2cignore": "hidden\n",
    }
    write(root, files | dict.fromkeys(("--output=x", "$(id)", "hidden", "ok"), ""))
    assert suggested(tools) == [CMAKE.format(""), "lint: flake8 ok"]


def test_many_parts_fit_one_reply_with_the_tests_first(tools, root):
    scripts = {f"{n}{'x' * 200}": '"' * 500 for n in range(100)}
    write(root, {f"{n}{'y' * 200}/go.mod": "" for n in range(search.MAX_PART_FOLDERS)})
    write(root, {"AGENTS.md": "rule\n" * 50_000, "package.json": package(scripts)})
    info = tools("workspace_info")
    assert {each["purpose"] for each in info["commands"]} == {"test"}
    assert "more commands" in info["note"]


@pytest.mark.parametrize("limit", ["MAX_PART_FOLDERS", "MAX_LEVEL_FOLDERS"])
def test_the_search_stops_at_a_number_of_folders(tools, root, monkeypatch, limit):
    monkeypatch.setattr(search, limit, 2)
    write(root, {f"{name}/Makefile": "test:\n" for name in "abc"})
    assert suggested(tools) == ["test in a: make test", "test in b: make test"]
    assert "more commands" in tools("workspace_info")["note"]


def test_the_search_stops_at_a_number_of_bytes(tools, root):
    count = source_folder.MAX_READ_BYTES // source_folder.MAX_MANIFEST_BYTES
    large = "test:\n" + "#" * source_folder.MAX_MANIFEST_BYTES
    write(root, {f"{n}/Makefile": large for n in range(count + 2)})
    assert len(suggested(tools)) == count
    assert "more commands" in tools("workspace_info")["note"]


def test_a_manifest_is_found_in_a_folder_that_is_too_large_to_list(tools, root, monkeypatch):
    monkeypatch.setattr(source_folder, "MAX_FOLDER_ENTRIES", 1)
    write(root, {"Makefile": "test:\n", "go.mod": "", **dict.fromkeys("abcdefgh", "")})
    assert suggested(tools)[:3] == GO
