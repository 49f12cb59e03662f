"""A driver that speaks protocol version 1. Its "browser" is the folder that it is given.

It answers "You said: PROMPT". While `hold` is in the folder, a reply does not show. `ACTION.py`
there is run after that action, and may change `result` and `answer`, or misbehave.
"""

import json
import os
import sys

PNG = b"\x89PNG\r\n\x1a\n"
SITE = os.environ["HITCH_BROWSER_SITE"]


def load(name):
    with open(name) as file:
        return json.load(file)


def save(name, value):
    with open(f"{name}.new", "w") as file:
        json.dump(value, file)
    os.replace(f"{name}.new", name)


def probe():
    return {"ready": True, "driver": "folder"}


def create(name, url):
    number = os.urandom(4).hex()
    session = {"sessionId": number, "pageId": 7, "name": name, "url": url}
    save(f"tab-{number}", session)
    return session


def show(sessionId):
    return load(f"tab-{sessionId}")


def chat_of(session):
    url = show(session["sessionId"])["url"]
    return "chat-" + url.rpartition("/")[2]


def turns(session):
    return load(chat_of(session)) if os.path.exists(chat_of(session)) else []


def upload(session, files):
    save(f"uploads-{session['sessionId']}", files)


def submit(session, prompt):
    if "/c/" not in session["url"]:
        save(f"tab-{session['sessionId']}", session | {"url": f"{SITE}/c/{session['sessionId']}"})
    # As late as a page may read them.
    files = {}
    for path in load(f"uploads-{session['sessionId']}"):
        with open(path) as file:
            files[path] = file.read()
    save(chat_of(session), [*turns(session), {"prompt": prompt, "files": files}])


def snapshot(session):
    shown = turns(session)[:-1] if os.path.exists("hold") else turns(session)
    text = f"You said: {shown[-1]['prompt']}" if shown else ""
    return {"count": len(shown), "text": text, "imageUrls": ["blob:1"] if "draw" in text else []}


def set_state(sessionId, state):
    pass


def close(sessionId):
    os.remove(f"tab-{sessionId}")


def screenshot(session, outputPath, url="the page"):
    with open(outputPath, "wb") as file:
        file.write(PNG + url.encode())
    return outputPath


save_image = screenshot

if __name__ == "__main__":
    os.chdir(sys.argv[1])
    request = json.loads(sys.stdin.readline())
    assert request["version"] == 1
    action = request["action"]
    with open("actions", "a") as log:
        log.write(action + "\n")
    try:
        result = globals()[action](**request["params"])
        answer = {"version": 1, "ok": True, "result": result}
    except FileNotFoundError:
        answer = {"version": 1, "ok": False, "error": "no such tab"}
    if os.path.exists(f"{action}.py"):
        with open(f"{action}.py") as script:
            exec(script.read())
    print(json.dumps(answer))
