"""Tells whether the rules about hidden files have changed since a layer was made.

Build output and dependencies may hold a copy of any file that was permitted at the time, so each
stores a digest of the rules.
"""

from dataclasses import replace

from hitch.policy.load import builtin_policy
from hitch.policy.patterns import compile_patterns
from hitch.workspace.scanning import Scan, digest_denials

# The built-in list that the digests of version 0.1.0 were made with.
_FIRST_DENY_LIST = """
    .env .env.* !.env.example .envrc *.pem *.key *.p12 *.pfx *.jks *.keystore *.keychain
    *.keychain-db id_rsa id_rsa.* id_ed25519 id_ed25519.* id_ecdsa id_ecdsa.* id_dsa id_dsa.* .ssh/
    .gnupg/ .aws/ .azure/ .kube/ .cloudflared/ **/.config/gcloud/ **/.docker/config.json
    service-account*.json *.tfstate *.tfstate.* *.tfvars *.tfvars.json .npmrc .pypirc .netrc _netrc
    .pgpass .git-credentials **/.config/gh/ **/.codex/auth.json credentials.json secrets.json
    .c2c-secrets* cookies.sqlite Cookies !Cookies/ .*_history .zhistory .histfile fish_history
"""


def have_rules_changed(stored_digest: str, scan: Scan) -> bool:
    return stored_digest != scan.rules_digest and not _is_only_upgraded(stored_digest, scan)


def _is_only_upgraded(stored_digest: str, scan: Scan) -> bool:
    """Returns whether just the built-in lists have grown, and they hide no more in this project."""
    rules, built_in = scan.project.rules, builtin_policy().paths.deny
    deny = compile_patterns((*_FIRST_DENY_LIST.split(), *rules.deny.texts[len(built_in) :]))
    denials = scan.denials - {rules.deny.digest, rules.deny_if_ignored.digest} | {deny.digest}
    if digest_denials(denials) != stored_digest or scan.hidden_for_content:
        return False
    before = replace(rules, deny=deny)
    return all(
        before.denies_name(scan.project.prefix + path, is_dir=False)
        or before.denies_name(scan.project.prefix + path, is_dir=True)
        for path in scan.denied
    )
