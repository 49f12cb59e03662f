"""The names that the built-in policies deny and protect, each beside an ordinary twin."""

import pytest

from hitch.common.errors import HitchError
from hitch.policy.load import BUILTIN, builtin_policy
from hitch.policy.patterns import Patterns, literal_pattern
from hitch.policy.rules import Rules
from hitch.policy.schema import Policy
from hitch.policy.settings import Host
from hitch.policy.spelling import check_pattern
from hitch_cli.deploy import roots
from support.local import Tools
from support.trees import SECRET, write

DENIED = """
    .env .env.local .envrc .git .git/config a.pem a.key a.p12 a.pfx a.jks a.keystore id_rsa
    id_ed25519 id_ecdsa id_dsa .ssh/config .ssh/id_rsa.pub
    .aws/config .gnupg/x .npmrc .netrc _netrc .git-credentials a.keychain a.keychain-db
    .cloudflared/x credentials.json service-account-1.json secrets.json cookies.sqlite Cookies
    .c2c-secrets.txt .kube/config .docker/config.json .azure/x .config/gh/hosts.yml
    .config/gcloud/x .pypirc .pgpass a.tfstate a.tfstate.backup a.tfvars .codex/auth.json
    .bash_history .zsh_history .python_history fish_history .ssh/.env.example
    prod.env .env-prod .env_local .dev.vars .dev.vars.staging .flaskenv .envrc.local secrets.yaml
    .streamlit/secrets.toml AuthKey_X.p8 id_ed25519_github id_rsa-work deploy_key github_rsa a.ppk
    serviceAccountKey.json app-firebase-adminsdk-x1.json client_secret_1.apps.json kubeconfig
    prod.kubeconfig kubeconfig.yaml a.kdbx a.ovpn .htpasswd .vault-token .vault_pass.txt .s3cfg
    .my.cnf wp-config.php local_settings.py prod.secret.exs local.settings.json key.properties
    secrets/db_password secrets/db.txt .secrets/x secrets.prod.yaml aws-credentials.json .boto
    .vscode/sftp.json .cargo/credentials.toml .gem/credentials .m2/settings.xml cookies.txt
    token.json .azure/accessTokens.json .azure/secrets.yml
    www.example.com.key locales/service-account.json
"""
BACKUPS = """
    .env~ .npmrc~ k.pem.bak k.pem.bak2 k.pem.old k.pem.orig k.pem.save k.pem.1 k.pem.2026-01-31
    k.pem.~1~ k.pem.bak.gz .k.pem.swp .npmrc.swp #.netrc# secrets.old.yaml secrets_backup.yaml
    secrets-20260131.yaml .aws.bak/credentials .ssh-old/x
"""
COPIES = ["secrets copy.yaml", "secrets - Copy (2).yaml", "credentials (1).json", ".npmrc 2"]
PROTECTED = """
    .c2c.json .c2cignore .gitmodules .mcp.json opencode.json opencode.jsonc .vscode/tasks.json
    .idea/x .claude/x .codex/config.toml .agents/x .opencode/x .cursor/x .ai-bridge/x
    .devcontainer/x .husky/x .githooks/x lefthook.yml mise.toml .pre-commit-config.yaml
    .github/workflows/ci.yml .profile .bashrc .bash_profile .zshrc .zshenv .config/fish/config.fish
    .zed/tasks.json .gemini/settings.json .cargo/config.toml .yarnrc.yml .mise/config.toml
    lefthook.toml CLAUDE.md AGENTS.md GEMINI.md GPT.md CLAUDE.local.md a.code-workspace
    eslint.config.js vitest.config.ts .eslintrc.js .prettierrc venv/bin/activate py311/bin/activate
    .github/copilot-instructions.md .github/actions/a/action.yml .cursorrules .cursorignore
    .nvim.lua .dir-locals.el .tool-versions rust-toolchain.toml x/pyvenv.cfg sitecustomize.py
    .next-years-tool/settings.json .next-years-toolrc .changeset/.hooks/x .github/next-years/x
"""
ORDINARY = """
    .env.example env.py cookies/jar.py Cookies/jar.py cookies.py key.py a.keys pem/x
    .gitignore config.json gh/x auth.json main.tf history.py
    secrets.py credentials.py .github/CODEOWNERS workflows/ci.yml vscode/x profile Library/x
    .env.sample .env.template .env.local.example .env.dist example.env secrets.example.yaml
    id_rsa.pub id_ed25519_github.pub locales/en/credentials.json config/locales/secrets.yml
    chart/templates/secrets.yaml pkg/secrets/store.go pkg/secrets/BUILD kubeconfig.go
    crypto_ed25519/sign.c private_key/mod.rs wp-config-sample.php terraform.tfvars.example
    package.json pyproject.toml Cargo.toml go.mod Makefile Dockerfile tsconfig.json app.config.ts
    .gitattributes .gitkeep .editorconfig .dockerignore .nvmrc .python-version .changeset/a.md
    .github/ISSUE_TEMPLATE/bug.md README.md.bak copy.py old.py main.py~
"""


def spellings(name):
    return [name, f"a/b/{name}", name.upper(), f"A/{name.title()}"]


def rules_of(policy=None, root="/w", **host):
    return Rules.at_root(policy or builtin_policy(), root, **host)


def hidden(rules, path):
    parts = path.split("/")
    return any(rules.denies("/".join(parts[:n]), n < len(parts)) for n in range(1, len(parts) + 1))


def with_paths(**lists):
    data = builtin_policy().model_dump(mode="json")
    for key, patterns in lists.items():
        data["paths"][key] += patterns
    return Policy.model_validate(data)


@pytest.fixture(scope="module")
def builtins():
    return [rules_of(builtin_policy(name)) for name in BUILTIN]


@pytest.fixture(scope="module")
def default():
    return rules_of()


@pytest.mark.parametrize("name", [*DENIED.split(), *BACKUPS.split(), *COPIES])
def test_denied_at_any_depth_in_any_case(builtins, name):
    assert all(hidden(rules, path) for rules in builtins for path in spellings(name))


@pytest.mark.parametrize("name", PROTECTED.split())
def test_protected_and_readable_at_any_depth_in_any_case(builtins, name):
    for path in spellings(name):
        assert all(rules.protects(path, False) and not hidden(rules, path) for rules in builtins)


@pytest.mark.parametrize("name", ORDINARY.split())
def test_ordinary(default, name):
    assert [p for p in spellings(name) if hidden(default, p) or default.protects(p, False)] == []


def test_pipelines_beside_azures_logins_are_readable(default):
    assert not hidden(default, ".azure/pipelines.yml")


def test_a_backup_of_any_denied_name_is_denied_and_needs_its_own_allowance():
    rules = rules_of(with_paths(deny=["notes.txt"], allow=["a.pem", "b.pem.bak"]))
    rules = rules.narrowed("", None, b"plan.md")
    names = ["notes.txt~", "plan.md.bak", "a.pem.bak", "b.pem", "a.pem", "b.pem.bak"]
    assert [hidden(rules, name) for name in names] == [True] * 4 + [False] * 2


def test_the_owner_can_list_a_dot_entry_as_inert():
    rules = rules_of(with_paths(protect=["!.notes/", "!.vscode/"]))
    assert [rules.protects(p, False) for p in (".notes/a", ".vscode/a", ".notes/.x")] == [0, 0, 1]


def test_a_root_in_another_case_keeps_hitchs_own_files_closed():
    own = {"private": ["/Users/a/code/state"], "installation": ["/Users/a/code/hitch"]}
    rules = rules_of(root="/Users/a/Code", **own)
    assert hidden(rules, "state/owner-token")
    assert rules.protects("hitch/main.py", False)
    assert rules_of(root="/Users/a/Code/hitch/cli", **own).protects("main.py", False)
    assert hidden(rules_of(root="/users/A", home="/Users/a"), "Library/x")


@pytest.mark.parametrize("root", ["/Users/a/Code/State/x", "/users/a/.config/x"])
def test_a_root_in_another_case_is_refused_all_the_same(root):
    host = Host(home="/Users/a", private=("/Users/a/code/state",))
    with pytest.raises(HitchError, match=r"its own state|policy hides"):
        roots.check(root, builtin_policy(), host)


def test_strict_adds_to_the_default(default):
    strict = rules_of(builtin_policy("strict"))
    assert [hidden(r, "secrets/a.py") for r in (default, strict)] == [False, True]
    assert [r.protect.covers("Makefile") for r in (default, strict)] == [False, True]


@pytest.mark.parametrize(
    ("root", "prefix"), [("/home/a [b]", ""), ("/home", "a [b]/"), ("/", "home/a [b]/")]
)
def test_a_home_directory_hides_only_its_own_top_level(root, prefix):
    rules = rules_of(root=root, home="/home/a [b]")
    for name in (".vimrc", ".local/x", "Library/x", "appdata/x"):
        assert hidden(rules, prefix + name)
        assert not hidden(rules, f"{prefix}code/{name}")


def test_home_rules_do_not_reach_a_project_in_the_home():
    assert not hidden(rules_of(root="/home/a/code", home="/home/a"), ".vimrc")


@pytest.mark.parametrize(("root", "prefix"), [("/home/a", ""), ("/home", "a/")])
def test_home_rules_take_a_leading_slash_and_an_exception(root, prefix):
    rules = rules_of(with_paths(deny_in_home=["/Documents/", "!.vimrc"]), root, home="/home/a")
    assert hidden(rules, prefix + "Documents/x")
    assert not hidden(rules, prefix + ".vimrc")


def test_allow_lifts_only_what_it_names(tmp_path, root):
    write(root, {"tests/certs/a.pem": "test", "b.pem": SECRET})
    tools = Tools(tmp_path / "state", root, policy=with_paths(allow=["tests/certs/*.pem"]))
    assert "test" in tools("read_file", path="tests/certs/a.pem")["content"]
    assert tools.error("read_file", path="b.pem")["error"] == "ACCESS_DENIED_SENSITIVE_FILE"


@pytest.mark.parametrize("allow", [["tests/", "!tests/live/a.pem"], ["*.pem", "!live/"]])
def test_an_exception_to_allow_stays_denied(allow):
    rules = rules_of(with_paths(allow=allow))
    assert hidden(rules, "tests/live/a.pem")
    assert not hidden(rules, "tests/dummy/a.pem")


def test_no_policy_lifts_git_or_hitchs_state(tmp_path, root):
    write(root, {"state/token": SECRET, ".git/config": SECRET, ".env": "allowed"})
    policy, host = with_paths(allow=["*"]), Host(private=(str(root / "state"),))
    tools = Tools(tmp_path / "state", root, policy=policy, host=host)
    assert "allowed" in tools("read_file", path=".env")["content"]
    for path in ("state/token", ".git/config"):
        assert tools.error("read_file", path=path)["error"] == "ACCESS_DENIED_SENSITIVE_FILE"


def test_no_policy_unprotects_the_narrowing_files():
    protect = rules_of(with_paths(protect=["!.c2c*", "!.vscode/"])).protect
    assert protect.covers(".c2c.json")
    assert protect.covers(".c2cignore")
    assert not protect.covers(".vscode/tasks.json")


def test_hitchs_own_installation_is_protected():
    protect = rules_of(installation=["/w/hitch", "/w/team.yaml"]).protect
    paths = ["hitch/a.py", "team.yaml", "hitch2/a.py", "sub/team.yaml"]
    assert [protect.covers(path) for path in paths] == [True, True, False, False]
    assert rules_of(root="/w/hitch/docs", installation=["/w/hitch"]).protect.covers("a.md")


@pytest.mark.parametrize(
    ("pattern", "matched", "unmatched"),
    [
        ("/a.txt", "a.txt", "b/a.txt"),
        ("a/*", "a/b/c", "a"),
        ("a/**", "a/b/c", "b/a/c"),
        ("a/**/z", "a/b/c/z", "a/b/zz"),
        ("a/", "b/a/c", "b/a"),
        ("caf\u00e9", "CAFE\u0301", "cafe"),
        ("*.pem", "a\nb/c\nd.pem", "a.pem.txt"),
        (literal_pattern("a*[b] "), "a*[b] ", "axb"),
    ],
)
def test_pattern_syntax(pattern, matched, unmatched):
    assert Patterns([pattern]).covers(matched)
    assert not Patterns([pattern]).covers(unmatched)


@pytest.mark.parametrize("pattern", ["*a*a*a*a*b", "a" * 1025])
def test_a_pattern_that_could_stall_matching_is_refused(pattern):
    with pytest.raises(ValueError, match="a pattern may have"):
        check_pattern(pattern)
