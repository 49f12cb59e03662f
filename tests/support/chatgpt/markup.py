"""The site's HTML. The elements that a page makes by itself are in `static/`."""

import json
from html import escape

from markdown_it import MarkdownIt

from support.chatgpt import editor, replies

COPY = '<button data-testid="copy-turn-action-button" aria-label="Copy">⧉</button>'
CONFIRMATION = """<div data-testid="tool-confirmation">ChatGPT wants to call a tool.
<button data-act="confirm">Confirm</button><button data-act="deny">Deny</button></div>"""
FAILURE = '<div role="alert" data-testid="conversation-error">Something went wrong.</div>'
CHALLENGE = """<!doctype html><title>Just a moment...</title><p>Verify you are human.
<script>setInterval(async () => (await fetch(location)).ok && location.reload(), 500)</script>"""
LOGIN = """<!doctype html><title>Log in</title><h1>Welcome back</h1><form method="post">
<p><label>Email address <input name="email" required autofocus></label>
<p><label>Password <input name="password" type="password" required></label>
<p><button type="submit">Continue</button></form>"""


def page(script, settings):
    given = json.dumps(settings).replace("<", "\\u003c")
    return f"""<!doctype html><meta charset="utf-8"><title>ChatGPT</title>
<link rel="icon" href="data:,"><link rel="stylesheet" href="/static/site.css">
<script type="importmap">{json.dumps({"imports": editor.IMPORTS})}</script>
<script>window.given = {given}</script><script type="module" src="/static/{script}"></script>"""


def _code(renderer, tokens, index, options, env):
    language = escape(tokens[index].info.strip().partition(" ")[0])
    named = f' class="language-{language}"' if language else ""
    code = escape(tokens[index].content)
    return (
        f'<pre><div><div>{language}</div><div><button aria-label="Copy">Copy code</button></div>'
        f"<div><code{named}>{code}</code></div></div></pre>"
    )


MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
MARKDOWN.add_render_rule("fence", _code)
MARKDOWN.add_render_rule("code_block", _code)


def turn(turn, number):
    # Read first: a turn that shows as finished has all of its text.
    actions = COPY if turn.finished else ""
    speaker, body = ("You", _asked(turn)) if turn.role == "user" else ("ChatGPT", _answered(turn))
    return (
        f'<article data-testid="conversation-turn-{number}" data-turn="{turn.role}">'
        f'<h6 class="sr-only">{speaker} said:</h6>'
        f'<div data-message-author-role="{turn.role}" data-message-id="{turn.id}">{body}</div>'
        f"<div>{actions}</div></article>"
    )


def _asked(turn):
    files = "".join(f'<div data-testid="message-file">{escape(f.name)}</div>' for f in turn.files)
    return f'{files}<div class="whitespace-pre-wrap">{escape(turn.text)}</div>'


def _answered(turn):
    parts = [f'<div class="markdown">{MARKDOWN.render(turn.text)}</div>'] if turn.text else []
    for number, image in enumerate(turn.images):
        source = "data-blob" if image.blob else "src"
        parts.append(f'<img alt="Generated image" {source}="/files/{turn.id}/{number}">')
    if isinstance(turn.pause, replies.Think):
        parts.append('<div class="result-thinking">Thinking</div>')
    if isinstance(turn.pause, replies.Confirm):
        parts.append(CONFIRMATION)
    return "".join(parts) + (FAILURE if turn.failed else "")
