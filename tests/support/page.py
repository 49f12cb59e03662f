"""One agent's conversation with the stand-in for ChatGPT, through a driver."""

from contextlib import contextmanager
from uuid import uuid4

import pytest

from hitch.browser.messages import ChatMessage
from hitch.common.errors import HitchError


def unique(words=""):
    return f"{words} {uuid4().hex}".strip()


@contextmanager
def refused(code, words=""):
    with pytest.raises(HitchError) as caught:
        yield
    assert (caught.value.code, words in caught.value.message) == (code, True), caught.value.message


class Chat:
    def __init__(self, browser):
        self.site, self.driver, self.key = browser.site, browser.client(), unique()

    def join(self, *texts, **faults):
        """Opens a conversation that has these turns, and these faults for itself alone."""
        url = self.site.chat(*(texts or (unique("earlier"), "The earlier answer.")))
        with self.site.faulty(url, **faults):
            self.open(url)
        return url

    def message(self, reply=None, text=None, **options):
        text = text or unique("question")
        if reply:
            self.site.on(text, reply)
        return ChatMessage(id=unique(), text=text, **options)

    def say(self, reply=None, text=None, **options):
        self.last = self.message(reply, text, **options)
        return self.send(self.last)

    def hear(self, seconds=60):
        return self.answer(self.last.id, seconds)

    def ask(self, reply=None, text=None, **options):
        self.say(reply, text, **options)
        return self.hear().reply

    def __getattr__(self, method):
        return lambda *given, **named: getattr(self.driver, method)(self.key, *given, **named)
