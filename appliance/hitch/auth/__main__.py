"""`python -m hitch.auth pair|revoke`: works on the state itself, with or without a bridge."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from hitch.auth.authority import Authority
from hitch.errors import Code, HitchError
from hitch.places import STATE
from hitch.values import Value


def main(argv: Sequence[str] | None = None, state_dir: Path = STATE) -> int:
    parser = argparse.ArgumentParser(prog="python -m hitch.auth")
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("pair", help="make a pairing code, and cancel the last one")
    verbs.add_parser("revoke", help="end every connection, and forget every client")
    try:
        result = _run(parser.parse_args(argv).verb, state_dir)
    except HitchError as error:
        failure = {"code": error.code, "message": error.message, "hint": error.hint}
        print(json.dumps({"ok": False, "error": failure}))
        return 1
    print(json.dumps({"ok": True, **result.model_dump()}))
    return 0


def _run(verb: str, state_dir: Path) -> Value:
    with closing(_open(state_dir)) as authority:
        if verb == "pair":
            return authority.new_pairing()
        authority.revoke_all()
        return authority.summary()


def _open(state_dir: Path) -> Authority:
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
