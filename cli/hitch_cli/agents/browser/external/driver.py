"""The driver that uses the owner's own program, named by HITCH_BROWSER_DRIVER, as the browser.

Its protocol cannot show user turns, a finished marker or the model, and cannot stop a reply, so
this driver claims none of those. Everything that the program reports is checked.
"""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from hitch.browser import addresses
from hitch.browser.messages import (
    ChatAnswer,
    ChatFile,
    ChatMessage,
    ChatView,
    PageCondition,
    SentMessage,
)
from hitch.common import filetypes
from hitch.common.errors import Code, HitchError
from hitch_cli.agents.browser import preferences
from hitch_cli.agents.browser.external.protocol import (
    DriverProbe,
    DriverProgram,
    driver_failure,
)
from hitch_cli.agents.browser.external.store import (
    FOLDER,
    ExternalMessage,
    ExternalStore,
)
from hitch_cli.agents.browser.external.tab import REPEATS, ExternalTab
from hitch_cli.common import locks
from hitch_cli.deploy.instance import Instance

MAX_IMAGE_BYTES = 25 * 1024**2
PROBE_SECONDS = 10


class ExternalDriver:
    """Implements `BrowserDriver`. Each call holds its conversation's lock."""

    name = "outside"

    def __init__(self, command: str, instance: Instance) -> None:
        self._command = command
        self._instance = instance

    def open(
        self, key: str, url: str | None = None, fresh: bool = False, reload: bool = False
    ) -> ChatView:
        preferences.require_consent(self._instance)
        address = None
        if url and not fresh:
            address = addresses.require_chat_url(url, preferences.chatgpt_origin())
        self._store.bind(key, address, fresh)
        return self.look(key, reload)

    def bound(self, key: str) -> str | None:
        preferences.require_consent(self._instance)
        chat = self._store.chat(key)
        return chat.url if chat else None

    def newest(self) -> str | None:
        raise _unsupported("read the sidebar")

    def look(self, key: str, reload: bool = False) -> ChatView:
        if reload:
            raise _unsupported("load a conversation anew")
        with self._tab(key) as tab:
            tab.show()
            turn = tab.last_turn()
            condition = PageCondition.GENERATING if tab.awaited() else PageCondition.READY
            return ChatView(url=tab.chat.url, condition=condition, turns=(turn,) if turn else ())

    def send(self, key: str, message: ChatMessage) -> SentMessage:
        if message.model:
            problem = "An external driver cannot select a model, so nothing was sent."
            raise HitchError(Code.MODEL_UNAVAILABLE, problem, "Leave `model` out.")
        with self._tab(key) as tab:
            tab.require_driver()
            tab.show()
            tab.last_turn()
            if earlier := self._store.message(tab.chat, message.id):
                if not earlier.is_confirmed:
                    raise _maybe_sent("An earlier try was interrupted.")
            else:
                self._await_previous_reply(tab)
                self._submit(tab, message)
            return SentMessage(url=tab.chat.url)

    def answer(self, key: str, message_id: str, seconds: float) -> ChatAnswer:
        deadline = time.monotonic() + seconds
        while True:
            with self._tab(key) as tab:
                if not self._require_message(tab, message_id).reply and self._until_poll(tab) <= 0:
                    tab.show()
                    tab.last_turn()
                if reply := self._require_message(tab, message_id).reply:
                    return ChatAnswer(url=tab.chat.url, reply=reply)
            if (left := deadline - time.monotonic()) <= 0:
                return ChatAnswer(url=tab.chat.url, condition=PageCondition.GENERATING)
            time.sleep(min(left, max(self._until_poll(tab), 0) or tab.poll_seconds))

    def stop(self, key: str) -> bool:
        with self._tab(key) as tab:
            tab.set_state("needs_user")
        return False

    def image(self, key: str, url: str) -> ChatFile:
        return self._fetch_image(key, "save_image", url=url)

    def screenshot(self, key: str) -> ChatFile:
        return self._fetch_image(key, "screenshot")

    def close(self, key: str) -> None:
        preferences.require_consent(self._instance)
        if self._store.chat(key):
            with self._tab(key) as tab:
                tab.close()

    def readiness(self) -> dict[str, object]:
        try:
            preferences.require_consent(self._instance)
            program = replace(self._program, seconds=min(self._program.seconds, PROBE_SECONDS))
            probe = program.ask("probe", DriverProbe)
        except HitchError as error:
            return {"ready": False, "driver": self.name, "reason": f"{error.message} {error.hint}"}
        found = {"ready": probe.ready, "driver": self.name, "program": probe.driver}
        return found if probe.ready else found | {"reason": (probe.reason or "")[:1000]}

    def _await_previous_reply(self, tab: ExternalTab) -> None:
        """Waits for the previous reply. Replies have no ids, so a late one would be mistaken."""
        for _ in range(REPEATS + 1):
            if tab.awaited():
                time.sleep(tab.poll_seconds)
                tab.last_turn()
        if tab.awaited():
            message = "ChatGPT has not finished its reply to the last message. Nothing was sent."
            raise HitchError(Code.BUSY, message, "Wait for it, or start a new conversation.")

    def _submit(self, tab: ExternalTab, message: ChatMessage) -> None:
        # The copies outlive the upload, since a page may read them as late as the submit.
        with self._scratch(tab) as folder:
            copies = [_copy_upload(each, folder / str(n)) for n, each in enumerate(message.files)]
            tab.set_state("working")
            tab.ask("upload", object, files=copies)
            send = self._store.save_message(
                tab.chat, ExternalMessage(id=message.id, baseline=tab.chat.turn_count)
            )
            try:
                tab.ask("submit", object, prompt=message.text)
            except HitchError as error:
                raise _maybe_sent(error.message) from error
        self._store.save_message(tab.chat, send, is_confirmed=True)

    def _require_message(self, tab: ExternalTab, message_id: str) -> ExternalMessage:
        if send := self._store.message(tab.chat, message_id):
            return send
        message = "No such message was sent in this conversation."
        raise HitchError(Code.NOT_FOUND, message, "Send it first.")

    def _until_poll(self, tab: ExternalTab) -> float:
        since = abs(time.time() - tab.chat.stability.counted_at)
        return tab.poll_seconds - since

    def _fetch_image(self, key: str, action: str, **params: str) -> ChatFile:
        with self._tab(key) as tab, self._scratch(tab) as folder:
            tab.show()
            # Only the file that hitch named is read, whatever path the driver answers with.
            file = folder / "image.png"
            tab.ask(action, object, outputPath=str(file), **params)
            is_within_limit = file.is_file() and file.stat().st_size <= MAX_IMAGE_BYTES
            data = file.read_bytes() if is_within_limit else b""
        if not (mime_type := filetypes.image_type(data)):
            raise driver_failure(
                f"left no image of at most {MAX_IMAGE_BYTES >> 20} MiB after {action}"
            )
        return ChatFile(name=f"image.{mime_type.partition('/')[2]}", mime_type=mime_type, data=data)

    @contextmanager
    def _tab(self, key: str) -> Iterator[ExternalTab]:
        preferences.require_consent(self._instance)
        self._store.bind(key, None, fresh=False)
        while chat := self._store.chat(key):
            with locks.hold(self._store.lock_file(chat.id)):
                # The previous holder of the lock may have changed the chat, or rebound the key.
                if (now := self._store.chat(key)) and now.id == chat.id:
                    poll_seconds = _seconds_from_env("HITCH_BROWSER_DRIVER_POLL_MS", 2)
                    site = preferences.chatgpt_origin()
                    yield ExternalTab(self._program, self._store, site, poll_seconds, now)
                    return

    @contextmanager
    def _scratch(self, tab: ExternalTab) -> Iterator[Path]:
        folder = self._folder / tab.chat.id
        # A killed process may have left it behind.
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @property
    def _program(self) -> DriverProgram:
        seconds = _seconds_from_env("HITCH_BROWSER_DRIVER_TIMEOUT_MS", 60)
        return DriverProgram(self._command, self._folder, seconds)

    @cached_property
    def _store(self) -> ExternalStore:
        return ExternalStore(self._folder)

    @property
    def _folder(self) -> Path:
        folder = self._instance.folder / FOLDER
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder


def _copy_upload(file: ChatFile, folder: Path) -> str:
    """Writes a copy to upload. The original may have changed since it was checked."""
    folder.mkdir()
    copy = folder / Path(file.name).name
    copy.write_bytes(file.data)
    return str(copy)


def _maybe_sent(cause: str) -> HitchError:
    message = f"{cause} The message may have reached ChatGPT, so it is not sent again."
    hint = "Wait again in case a reply comes. If none does, start a new conversation."
    return HitchError(Code.SEND_FAILED, message, hint)


def _seconds_from_env(variable: str, default: float) -> float:
    given = os.environ.get(variable, "").strip()
    if given and not (given.isdecimal() and 0 < int(given) <= 3_600_000):
        message = f"{variable} must be a number of milliseconds, from 1 to 3600000."
        raise HitchError(Code.DRIVER_FAILED, message, "The owner has to correct it.")
    return int(given) / 1000 if given else default


def _unsupported(action: str) -> HitchError:
    message = f"An external driver cannot {action}."
    return HitchError(Code.DRIVER_FAILED, message, "Unset HITCH_BROWSER_DRIVER.")
