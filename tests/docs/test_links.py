"""The manual's links, among them those from each promise to its code and its tests."""

import ast
import re

from support.appliance import CHECKOUT

README = CHECKOUT / "README.md"
PAGES = sorted([*CHECKOUT.glob("*.md"), *(CHECKOUT / "docs").rglob("*.md")])
# A link to a Python file whose text is a name in it: [`Rules.denies`](../policy/rules.py)
NAMED_LINK = re.compile(r"\[`([\w.]+)(?<!\.py)`\]\(([^)\s]+\.py)\)")


def links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def defines(file, dotted_name):
    node = ast.parse(file.read_text())
    for name in dotted_name.split("."):
        node = next((each for each in node.body if getattr(each, "name", None) == name), None)
        if node is None:
            return False
    return True


def test_every_link_leads_somewhere():
    broken = [
        (page.name, file.name, anchor)
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {file for file, _ in links(README)} <= {README}


def test_every_linked_function_and_test_exists():
    missing = [
        (page.name, name, file)
        for page in PAGES
        for name, file in NAMED_LINK.findall(page.read_text())
        if not defines(page.parent / file, name)
    ]
    assert missing == []


def test_every_promise_has_its_own_name_and_links_to_code_and_tests():
    page = (CHECKOUT / "docs/security.md").read_text()
    rows = [line.split(" | ") for line in re.findall(r"^\| (?!Promise ).*", page, re.M)]
    names = {re.match(r"\| `([a-z-]+)`", row[0])[1] for row in rows}
    assert len(names) == len(rows) > 0
    for promise, _, code, tests in rows:
        assert NAMED_LINK.search(code), promise
        assert "[`test_" in tests, promise
