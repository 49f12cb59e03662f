import pytest

from hitch.browser import addresses
from support.page import refused

SITE = "https://chatgpt.com"


@pytest.mark.parametrize(
    "url",
    [
        "https://chatgpt.com/c/ab-12",
        " https://www.ChatGPT.com/c/ab-12/\n",
        "https://chatgpt.com/g/g-p-9-demo/c/ab-12?model=x#end",
    ],
)
def test_a_conversation_has_one_spelling(url):
    assert addresses.require_chat_url(url, SITE) == "https://chatgpt.com/c/ab-12"
    assert addresses.chat_id(url) == "ab-12"


@pytest.mark.parametrize(
    "url",
    [
        "",
        "https://chatgpt.com/",
        "https://chatgpt.com/share/ab-12",
        "https://chatgpt.com/c/WEB:provisional",
        "https://chatgpt.com/c/ab/../../auth/logout",
        "http://chatgpt.com/c/ab-12",
        "https://chatgpt.com:8443/c/ab-12",
        "https://chatgpt.com.example/c/ab-12",
        "https://chatgpt.com@example.invalid/c/ab-12",
        "file:///c/ab-12",
    ],
)
def test_any_other_address_is_refused(url):
    with refused("INVALID_URL"):
        addresses.require_chat_url(url, SITE)
