"""The composer: puts exactly one message into it, with its files and its model."""

from collections.abc import Mapping, Sequence

from playwright.async_api import FilePayload, Locator, Page

from hitch.browser import scripting
from hitch.browser.messages import File
from hitch.browser.pacing import during
from hitch.browser.selectors import missing
from hitch.errors import Code, HitchError
from hitch.values import Value

# For the page to react to something that was done to it.
REACTION_SECONDS = 3
UPLOAD_SECONDS = 120


class Draft(Value):
    text: str
    attachments: int
    uploading: bool
    refused: bool
    has_send: bool
    sendable: bool
    model: str | None


def unsent(reason: str, hint: str = "Look at the page with `hitch login`.") -> HitchError:
    return HitchError(Code.SEND_FAILED, f"Nothing was sent: {reason}.", hint)


class Composer:
    def __init__(self, page: Page, css: Mapping[str, str]) -> None:
        self._page = page
        self._css = css
        self._editor = self._shown(page, "composer").first
        self._form = page.locator(css["form"]).filter(has=self._editor).last

    async def draft(self) -> Draft:
        return Draft.model_validate(await scripting.run(self._page, "draft", css=self._css))

    async def clear(self) -> None:
        draft = await self.draft()
        if draft.text:
            await self._editor.press("Control+A")
            await self._editor.press("Backspace")
        for _ in range(draft.attachments):
            chip = self._form.locator(self._css["attachment"]).first
            # The button may show only under the pointer.
            remove = await self._await(
                chip.locator(self._css["attachment_remove"]), "attachment_remove"
            )
            await remove.dispatch_event("click")

    async def choose(self, model: str) -> None:
        if is_model((await self.draft()).model, model):
            return
        picker = await self._await(self._shown(self._page, "model_picker"), "model_picker")
        await picker.click()
        options = self._shown(self._page, "model_option")
        await self._await(options, "model_option")
        # Under its name, an option may have a description.
        names = [text.strip().partition("\n")[0][:100] for text in await options.all_inner_texts()]
        index = next((i for i, name in enumerate(names) if is_model(name, model)), None)
        if index is None or not await options.nth(index).is_enabled():
            await self._page.keyboard.press("Escape")
            raise unavailable(model, f"The picker lists: {', '.join(names[:20])}.")
        await options.nth(index).click()
        async for _ in during(REACTION_SECONDS):
            if is_model(shown := (await self.draft()).model, model):
                return
        raise unavailable(model, f"It was chosen, but the picker shows {shown!r}.")

    async def attach(self, files: Sequence[File]) -> None:
        field = await self._await(self._form.locator(self._css["upload"]), "upload")
        await field.set_input_files(
            [FilePayload(name=f.name, mimeType=f.mime_type, buffer=f.data) for f in files]
        )
        await self._await(self._form.locator(self._css["attachment"]), "attachment")
        async for waited in during(UPLOAD_SECONDS):
            draft = await self.draft()
            is_short = draft.attachments < len(files)
            if draft.refused or (is_short and not draft.uploading and waited > REACTION_SECONDS):
                raise unsent("ChatGPT refused an attachment", "Attach fewer or other files.")
            if not is_short and not draft.uploading:
                return
        raise unsent(f"the attachments were not uploaded within {UPLOAD_SECONDS} s")

    async def write(self, text: str, attachments: int) -> Draft:
        """Returns once Send would send this and nothing else."""
        await scripting.run(self._page, "write", css=self._css, text=text)
        async for waited in during(UPLOAD_SECONDS if attachments else REACTION_SECONDS):
            draft = await self.draft()
            is_exact = (draft.text, draft.attachments) == (text, attachments)
            if is_exact and draft.sendable:
                return draft
            if waited > REACTION_SECONDS and not (is_exact and draft.has_send):
                break
        if not draft.has_send:
            raise missing("send")
        raise unsent("Send stays disabled" if is_exact else "the composer holds something else")

    async def press(self, name: str) -> None:
        """Clicks the form's button where it stands. One that has just gone is not waited for."""
        await self._shown(self._form, name).evaluate_all("(found) => found[0]?.click()")

    def _shown(self, root: Page | Locator, name: str) -> Locator:
        return root.locator(self._css[name]).filter(visible=True)

    async def _await(self, found: Locator, name: str) -> Locator:
        async for _ in during(REACTION_SECONDS):
            if await found.count():
                return found.first
        raise missing(name)


def is_model(shown: str | None, wanted: str) -> bool:
    def folded(name: str) -> str:
        return " ".join(name.casefold().split()).removeprefix("chatgpt ")

    return shown is not None and folded(shown) == folded(wanted)


def unavailable(model: str, reason: str) -> HitchError:
    return HitchError(
        Code.MODEL_UNAVAILABLE,
        f"Nothing was sent: the model {model[:100]!r} could not be selected. {reason}",
        "Name a model as the picker does, or name none.",
    )
