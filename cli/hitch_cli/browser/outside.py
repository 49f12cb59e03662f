"""The owner's own program in place of the browser's container.

Its protocol cannot show a user's turn, a finished mark or a model, and cannot stop a reply. This
class claims none of them.
"""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from hitch import signatures
from hitch.browser import addresses
from hitch.browser.messages import Answer, Condition, File, Look, Message, Sent
from hitch.errors import Code, HitchError
from hitch_cli import locks
from hitch_cli.browser import consent, preferences
from hitch_cli.browser.outside_program import Probe, Program, failed
from hitch_cli.browser.outside_state import FOLDER, Send, State
from hitch_cli.browser.outside_tab import REPEATS, Tab
from hitch_cli.instance import Instance

MAX_IMAGE_BYTES = 25 * 1024**2
PROBE_SECONDS = 10


class Outside:
    name = "outside"

    def __init__(self, command: str, instance: Instance) -> None:
        self._command = command
        self._instance = instance

    def open(
        self, key: str, url: str | None = None, fresh: bool = False, reload: bool = False
    ) -> Look:
        consent.require(self._instance)
        address = addresses.conversation(url, preferences.site()) if url and not fresh else None
        self._state.bind(key, address, fresh)
        return self.look(key, reload)

    def bound(self, key: str) -> str | None:
        consent.require(self._instance)
        chat = self._state.chat(key)
        return chat.url if chat else None

    def newest(self) -> str | None:
        raise _unable("read the sidebar")

    def look(self, key: str, reload: bool = False) -> Look:
        if reload:
            raise _unable("load a conversation anew")
        with self._tab(key) as tab:
            tab.show()
            turn = tab.last_turn()
            return Look(url=tab.chat.url, condition=_condition(tab), turns=(turn,) if turn else ())

    def send(self, key: str, message: Message) -> Sent:
        if message.model:
            problem = "An outside driver cannot select a model, so nothing was sent."
            raise HitchError(Code.MODEL_UNAVAILABLE, problem, "Leave `model` out.")
        with self._tab(key) as tab:
            tab.require_driver()
            tab.show()
            tab.last_turn()
            if earlier := self._state.send(tab.chat, message.id):
                if not earlier.is_confirmed:
                    raise _in_doubt("An earlier try was interrupted.")
            else:
                self._await_quiet(tab)
                self._submit(tab, message)
            return Sent(url=tab.chat.url)

    def answer(self, key: str, message_id: str, seconds: float) -> Answer:
        deadline = time.monotonic() + seconds
        while True:
            with self._tab(key) as tab:
                if not self._send(tab, message_id).reply and self._until_poll(tab) <= 0:
                    tab.show()
                    tab.last_turn()
                if reply := self._send(tab, message_id).reply:
                    return Answer(url=tab.chat.url, reply=reply)
            if (left := deadline - time.monotonic()) <= 0:
                return Answer(url=tab.chat.url, condition=Condition.GENERATING)
            time.sleep(min(left, max(self._until_poll(tab), 0) or tab.poll_seconds))

    def stop(self, key: str) -> bool:
        with self._tab(key) as tab:
            tab.mark("needs_user")
        return False

    def image(self, key: str, url: str) -> File:
        return self._picture(key, "save_image", url=url)

    def screenshot(self, key: str) -> File:
        return self._picture(key, "screenshot")

    def close(self, key: str) -> None:
        consent.require(self._instance)
        if self._state.chat(key):
            with self._tab(key) as tab:
                tab.close()

    def readiness(self) -> dict[str, object]:
        try:
            consent.require(self._instance)
            program = replace(self._program, seconds=min(self._program.seconds, PROBE_SECONDS))
            probe = program.ask("probe", Probe)
        except HitchError as error:
            return {"ready": False, "driver": self.name, "reason": f"{error.message} {error.hint}"}
        found = {"ready": probe.ready, "driver": self.name, "program": probe.driver}
        return found if probe.ready else found | {"reason": (probe.reason or "")[:1000]}

    def _await_quiet(self, tab: Tab) -> None:
        """Replies carry no ids, so a late one would pass for the answer to the next message."""
        for _ in range(REPEATS + 1):
            if tab.awaited():
                time.sleep(tab.poll_seconds)
                tab.last_turn()
        if tab.awaited():
            message = "ChatGPT has not finished its reply to the last message. Nothing was sent."
            raise HitchError(Code.BUSY, message, "Wait for it, or start a new conversation.")

    def _submit(self, tab: Tab, message: Message) -> None:
        # A page may read an upload as late as the submit.
        with self._scratch(tab) as folder:
            copies = [_copy(each, folder / str(n)) for n, each in enumerate(message.files)]
            tab.mark("working")
            tab.ask("upload", object, files=copies)
            send = self._state.record(tab.chat, Send(id=message.id, baseline=tab.chat.count))
            try:
                tab.ask("submit", object, prompt=message.text)
            except HitchError as error:
                raise _in_doubt(error.message) from error
        self._state.record(tab.chat, send, is_confirmed=True)

    def _send(self, tab: Tab, message_id: str) -> Send:
        if send := self._state.send(tab.chat, message_id):
            return send
        message = "No such message was sent in this conversation."
        raise HitchError(Code.NOT_FOUND, message, "Send it first.")

    def _until_poll(self, tab: Tab) -> float:
        since = abs(time.time() - tab.chat.stillness.counted_at)
        return tab.poll_seconds - since

    def _picture(self, key: str, action: str, **params: str) -> File:
        with self._tab(key) as tab, self._scratch(tab) as folder:
            tab.show()
            # Only the file that hitch named is read, whatever path the driver answers with.
            file = folder / "image.png"
            tab.ask(action, object, outputPath=str(file), **params)
            is_fit = file.is_file() and file.stat().st_size <= MAX_IMAGE_BYTES
            data = file.read_bytes() if is_fit else b""
        if not (mime_type := signatures.image_type(data)):
            raise failed(f"left no image of at most {MAX_IMAGE_BYTES >> 20} MiB after {action}")
        return File(name=f"image.{mime_type.partition('/')[2]}", mime_type=mime_type, data=data)

    @contextmanager
    def _tab(self, key: str) -> Iterator[Tab]:
        consent.require(self._instance)
        self._state.bind(key, None, fresh=False)
        while chat := self._state.chat(key):
            with locks.held(self._state.lock_file(chat.id)):
                # Whoever held the lock may have changed the chat, or bound the key anew.
                if (now := self._state.chat(key)) and now.id == chat.id:
                    poll_seconds = _seconds("HITCH_BROWSER_DRIVER_POLL_MS", 2)
                    yield Tab(self._program, self._state, preferences.site(), poll_seconds, now)
                    return

    @contextmanager
    def _scratch(self, tab: Tab) -> Iterator[Path]:
        folder = self._folder / tab.chat.id
        # A process that was killed leaves it behind.
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @property
    def _program(self) -> Program:
        return Program(self._command, self._folder, _seconds("HITCH_BROWSER_DRIVER_TIMEOUT_MS", 60))

    @cached_property
    def _state(self) -> State:
        return State(self._folder)

    @property
    def _folder(self) -> Path:
        folder = self._instance.folder / FOLDER
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder


def _condition(tab: Tab) -> Condition:
    return Condition.GENERATING if tab.awaited() else Condition.READY


def _copy(file: File, folder: Path) -> str:
    """The driver never learns the original's path, whose bytes may have changed."""
    folder.mkdir()
    copy = folder / Path(file.name).name
    copy.write_bytes(file.data)
    return str(copy)


def _in_doubt(cause: str) -> HitchError:
    message = f"{cause} The message may have reached ChatGPT, so it is not sent again."
    hint = "Wait again in case a reply comes. If none does, start a new conversation."
    return HitchError(Code.SEND_FAILED, message, hint)


def _seconds(variable: str, default: float) -> float:
    given = os.environ.get(variable, "").strip()
    if given and not (given.isdecimal() and 0 < int(given) <= 3_600_000):
        message = f"{variable} must be a number of milliseconds, from 1 to 3600000."
        raise HitchError(Code.DRIVER_FAILED, message, "The owner has to correct it.")
    return int(given) / 1000 if given else default


def _unable(action: str) -> HitchError:
    message = f"An outside driver cannot {action}."
    return HitchError(Code.DRIVER_FAILED, message, "Unset HITCH_BROWSER_DRIVER.")
