"""The form that creates a plugin."""

from playwright.async_api import Response

from hitch.browser.connector.messages import Order
from hitch.browser.connector.screen import PAGE_SECONDS, PART_SECONDS, Screen
from hitch.errors import Code, HitchError

PATH = "/plugins#settings/Connectors?create-connector=true&redirectAfter=%2Fplugins"
TARGETS = ("name", "description", "url", "auth", "trust", "create")
# ChatGPT first asks the server about itself.
ANSWER_SECONDS = 45


async def find(screen: Screen, seconds: float = PAGE_SECONDS) -> None:
    """Opens it and looks for every target, so that none is found missing half way."""
    if not await screen.visit(PATH, "form", seconds):
        raise screen.changed("form")
    async for _ in screen.polls(PART_SECONDS):
        if not (unusable := [target for target in TARGETS if await screen.count(target) != 1]):
            return
    raise screen.changed(unusable[0])


async def submit(screen: Screen, order: Order) -> None:
    await screen.all("name").fill(order.name)
    await screen.all("description").fill(order.description)
    await screen.all("url").fill(order.mcp_url)
    await screen.all("auth").select_option("OAUTH")
    await screen.all("trust").check()
    statuses = set()

    def overhear(response: Response) -> None:
        # The form stays silent about a name that a removed plugin still holds.
        if response.request.method == "POST" and "/connectors" in response.url:
            statuses.add(response.status)

    screen.page.on("response", overhear)
    await screen.all("create").click()
    async for _ in screen.polls(ANSWER_SECONDS):
        if 409 in statuses:
            raise name_taken(order.name)
        if 429 in statuses:
            raise _failed("ChatGPT is limiting how often plugins are created.")
        if said := await screen.all("form_error").all_inner_texts():
            raise _failed(f"ChatGPT refused the plugin: {said[0][:200]!r}.")
        if not await screen.all("form").count():
            return
    raise _failed("ChatGPT did not answer the form.")


def name_taken(name: str) -> HitchError:
    return HitchError(
        Code.CONNECTOR_NAME_CONFLICT,
        f"ChatGPT already has a plugin named {name!r}.",
        "hitch never deletes one. Delete it yourself, or choose another name with --name.",
    )


def _failed(message: str) -> HitchError:
    hint = "Check the address with `hitch doctor`, and try again in a few minutes."
    return HitchError(Code.CONNECTOR_FAILED, message, hint)
