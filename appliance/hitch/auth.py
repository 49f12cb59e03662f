"""`python -m hitch.auth pair|revoke|token`: works on `auth.db`, with or without a bridge.

Keep this module's name. `hitch off` runs it in the stopped bridge's image, which may be an older
version than the CLI.
"""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from hitch.bridge.oauth.addresses import BridgeAddresses
from hitch.bridge.oauth.authority import Authority
from hitch.bridge.oauth.owner_tokens import DEFAULT_TTL, MAX_TTL_HOURS, TokenRequest
from hitch.common.errors import Code, HitchError
from hitch.common.locations import STATE
from hitch.common.values import Value
from hitch.policy.settings import SETTINGS_VARIABLE, Settings


def main(argv: Sequence[str] | None = None, state_dir: Path = STATE) -> int:
    arguments = _build_parser().parse_args(argv)
    try:
        with closing(_open_authority(state_dir)) as authority:
            result = _run(authority, arguments).model_dump()
    except HitchError as error:
        if arguments.json:
            failure = {"code": error.code, "message": error.message, "hint": error.hint}
            print(json.dumps({"ok": False, "error": failure}))
        else:
            print(f"hitch: {error.message}\nhint: {error.hint}", file=sys.stderr)
        return 1
    print(json.dumps({"ok": True, **result}) if arguments.json else result["accessToken"])
    return 0


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m hitch.auth")
    parser.set_defaults(json=True)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("pair", help="make a pairing code, and cancel the last one")
    commands.add_parser("revoke", help="end every connection, and forget every client")
    token = commands.add_parser("token", help="print a short-lived access token")
    token.add_argument("--scope", action="append", default=[], help="without it, read-only")
    token.add_argument("--ttl", default=DEFAULT_TTL, help=f"such as 15m; {MAX_TTL_HOURS}h at most")
    token.add_argument("--public", action="store_true", help="for the public address")
    token.add_argument("--json", action="store_true", help="also print its scopes and address")
    return parser


def _run(authority: Authority, arguments: argparse.Namespace) -> Value:
    if arguments.command == "pair":
        return authority.new_pairing()
    if arguments.command == "token":
        request = TokenRequest(scope=arguments.scope, ttl=arguments.ttl, public=arguments.public)
        return authority.mint(request, _read_addresses())
    authority.revoke_all()
    return authority.summary()


def _read_addresses() -> BridgeAddresses:
    """Returns the addresses in the settings. Only the running bridge knows a quick tunnel's."""
    if SETTINGS_VARIABLE not in os.environ:
        raise HitchError(
            Code.STATE_UNREADABLE,
            f"{SETTINGS_VARIABLE} is not set, so the bridge's address is not known.",
            "Run this in the bridge's container, or use `hitch token`.",
        )
    settings = Settings.from_environment()
    return BridgeAddresses(settings.local_url, settings.fixed_url)


def _open_authority(state_dir: Path) -> Authority:
    try:
        state_dir.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise HitchError(
            Code.STATE_UNREADABLE,
            f"{state_dir} cannot be made: {error.strerror}.",
            "Run this in the bridge's container, which has the state volume.",
        ) from error
    return Authority(state_dir)


if __name__ == "__main__":
    sys.exit(main())
