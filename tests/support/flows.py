"""Writing a flow's steps, and reading how they went."""


def step(name, capability, after=(), max_attempts=1, **input):
    more = {"depends_on": list(after), "max_attempts": max_attempts}
    return {"id": name, "capability": capability, "input": input, **more}


def creating(name, text="x", path=None, **more):
    edit = {"action": "create", "path": path or name, "newText": text}
    return step(name, "apply_patch", edits=[edit], **more)


def ref(text):
    return {"$from": text}


def rows(flow):
    return {each["id"]: each for each in flow["steps"]}


def states(flow):
    return [flow["status"], *(each["status"] for each in flow["steps"])]
