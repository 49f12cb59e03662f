"""[C2C] messages, and a browser that is only a dictionary: enough for the protocol's own rules."""

import itertools

from hitch.browser.messages import ChatAnswer, ChatTurn, ChatView, PageCondition, SentMessage
from hitch.common.errors import Code, HitchError


def message(state, iteration, task="fix", **sections):
    if state == "INIT":
        sections = {"GOAL": "Make it add"} | sections
    body = "".join(f"\n\n{name}:\n{text}" for name, text in sections.items())
    return f"[C2C]\nSTATE: {state}\nTASK_ID: {task}\nITERATION: {iteration}{body}"


class Paper:
    """A `Driver`. `replies` are given out in order, one to a message."""

    def __init__(self):
        self.chats, self.keys, self.sent, self.replies = {}, {}, {}, []
        self.condition = PageCondition.READY
        # Called once the page has a message, before the caller knows.
        self.after_send = lambda: None
        self._numbers = itertools.count()

    def new_chat(self):
        url = f"https://chat.test/c/{next(self._numbers)}"
        self.chats[url] = []
        return url

    def add(self, url, role, text, **facts):
        self.chats[url].append(
            ChatTurn(id=f"t{next(self._numbers)}", role=role, text=text, **facts)
        )

    def asked(self):
        return [turn.text for chat in self.chats.values() for turn in chat if turn.role == "user"]

    def open(self, key, url=None, fresh=False, reload=False):
        self.keys[key] = url or (None if fresh else self.keys.get(key))
        return self.look(key)

    def bound(self, key):
        return self.keys.get(key)

    def look(self, key, reload=False):
        url = self.keys[key]
        if url and url not in self.chats:
            raise HitchError(Code.CHAT_LOST, "The chat is gone.", "Open another.")
        return ChatView(url=url, condition=self.condition, turns=self.chats.get(url, ()))

    def send(self, key, message):
        url = self.keys[key] = self.keys[key] or self.new_chat()
        if message.id not in self.sent:
            self.add(url, "user", message.text, by_hitch=True)
            self.sent[message.id] = len(self.chats[url])
            if self.replies:
                self.add(url, "assistant", self.replies.pop(0))
            self.after_send()
        elif self.chats[url][self.sent[message.id] - 1].text != message.text:
            raise HitchError(Code.INVALID_ARGUMENTS, "That id was another's.", "Use a new one.")
        return SentMessage(url=url)

    def answer(self, key, message_id, seconds):
        look = self.look(key)
        reply = next(iter(look.turns[self.sent[message_id] :]), None)
        return ChatAnswer(url=look.url, condition=look.condition, reply=reply)
