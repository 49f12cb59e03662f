"""What pairing, tokens and revocation leave in the audit log."""

from contextlib import closing

from hitch.bridge.oauth.authority import Authority
from support.oauth import HOUR, redirected
from support.trail import records, unwritable


def test_a_whole_flow_is_on_record_without_a_secret(caller, authority, clock, tmp_path):
    pairing_code = caller.pairing_code()
    caller.answer("WXYZ-WXYZ")
    code = redirected(caller.answer(pairing_code))["code"]
    first = caller.redeem(code).json()
    second = caller.refresh(first).json()
    caller.http.post("/oauth/revoke", data={"token": second["access_token"]})
    assert not any(caller.is_admitted(second) for _ in range(3))
    clock.now += HOUR
    caller.refresh(first)
    authority.revoke_all()

    told = [(r["kind"], r["decision"], r.get("clientName")) for r in records(authority.audit)]
    assert told == [
        ("pairing", "allowed", "owner"),
        ("pairing", "refused", None),
        ("grant", "allowed", "ChatGPT"),
        ("token", "allowed", "ChatGPT"),
        ("token", "allowed", "ChatGPT"),
        ("revocation", "allowed", "ChatGPT"),
        ("token", "refused", None),
        ("revocation", "allowed", "ChatGPT"),
        ("token", "refused", None),
        ("revocation", "allowed", "owner"),
    ]
    disk = b"".join(file.read_bytes() for file in (tmp_path / "audit").iterdir())
    tokens = [each[kind] for each in (first, second) for kind in ("access_token", "refresh_token")]
    assert caller.client_id.encode() in disk
    for secret in (pairing_code, "WXYZ-WXYZ", code, *tokens, "[token]"):
        assert secret[-12:].encode() not in disk


def test_nothing_is_granted_off_the_record(caller, authority, tmp_path):
    pairing_code = caller.pairing_code()
    with unwritable(tmp_path):
        assert caller.answer(pairing_code).status_code == 503
    assert authority.summary().clients == 0
    assert "code" in redirected(caller.answer(pairing_code))


def test_a_damaged_audit_log_does_not_hinder_revocation(tmp_path):
    (tmp_path / "audit").mkdir()
    (tmp_path / "audit/trail.db").write_text("This is no database. " * 20)
    with closing(Authority(tmp_path)) as authority:
        authority.revoke_all()
        assert authority.summary().grants == 0
