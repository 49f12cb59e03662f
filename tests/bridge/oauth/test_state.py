import json
import logging
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from hitch.auth import main
from hitch.bridge.oauth.authority import Authority, AuthSummary
from hitch.bridge.oauth.clients import ClientStore
from support.oauth import DAY, refusal


def test_a_grant_outlives_the_process(caller, tmp_path, clock, url):
    tokens = caller.connect()
    with closing(Authority(tmp_path, clock)) as restarted:
        assert restarted.verify(tokens["access_token"], f"{url}/mcp").client_id == caller.client_id


def test_no_secret_reaches_the_disk_or_the_log(caller, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    code = caller.code()
    tokens = caller.refresh(caller.redeem(code).json()).json()
    pairing_code = caller.pairing_code().replace("-", "")
    disk = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert caller.client_id.encode() in disk
    for secret in (tokens["access_token"], *tokens["refresh_token"].split("."), pairing_code, code):
        assert secret.encode() not in disk
    assert tokens["access_token"] not in caplog.text


def test_what_has_expired_is_removed(caller, tmp_path, clock):
    caller.connect()
    caller.code()
    clock.now += 31 * DAY
    caller.connect()
    with closing(sqlite3.connect(tmp_path / "auth.db")) as database:
        query = "SELECT (SELECT count(*) FROM grants), (SELECT count(*) FROM tokens)"
        assert database.execute(query).fetchone() == (1, 2)


def test_calls_are_served_while_a_write_is_stuck(caller, monkeypatch):
    tokens = caller.connect()
    stuck, released = threading.Event(), threading.Event()

    def stall(_):
        stuck.set()
        released.wait()

    monkeypatch.setattr(ClientStore, "_check_rate", stall)
    with ThreadPoolExecutor(1) as pool:
        registration = pool.submit(caller.register)
        try:
            assert stuck.wait(60)
            assert caller.is_admitted(tokens)
        finally:
            released.set()
    assert registration.result().status_code == 201


def test_revoke_all_leaves_nothing(caller, authority):
    tokens = caller.connect()
    caller.register()
    authority.new_pairing()
    assert authority.summary() == AuthSummary(clients=1, grants=1, pairing_active=True)
    authority.revoke_all()
    assert authority.summary() == AuthSummary(clients=0, grants=0, pairing_active=False)
    assert not caller.is_admitted(tokens)
    assert refusal(caller.refresh(tokens)) == (400, "invalid_client")


def test_the_commands_act_on_a_running_bridge(caller, tmp_path, clock, capsys):
    clock.now = time.time()
    tokens = caller.connect()
    assert main(["pair"], tmp_path) == 0
    assert caller.answer(json.loads(capsys.readouterr().out)["pairingCode"]).status_code == 303
    assert caller.is_admitted(tokens)
    assert main(["revoke"], tmp_path) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == {"ok": True, "clients": 0, "grants": 0, "pairingActive": False}
    assert not caller.is_admitted(tokens)


def test_the_commands_make_a_private_folder(tmp_path):
    assert main(["pair"], tmp_path / "private") == 0
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o700


def test_the_commands_report_a_missing_volume(tmp_path, capsys):
    assert main(["pair"], tmp_path / "no-volume" / "private") == 1
    assert json.loads(capsys.readouterr().out)["error"]["code"] == "STATE_UNREADABLE"
