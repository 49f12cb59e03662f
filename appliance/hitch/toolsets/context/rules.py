"""From Markdown to rules: each paragraph, list item, table or block of code, with its heading."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from markdown_it import MarkdownIt

from hitch import replies

HEADING_CHARS = 300
PART_CHARS = 12_000


@dataclass(frozen=True)
class Passage:
    line: int
    # From the outermost, joined by ` > `.
    heading: str
    text: str
    # It is the rest of the one before, which would not fit a reply whole.
    is_continued: bool = False

    @property
    def end_line(self) -> int:
        return self.line + self.text.count("\n", 0, -1)

    def parts(self) -> Iterator["Passage"]:
        rest = self
        while (start := replies.head(rest.text, PART_CHARS)) != rest.text:
            start = start[: start.rfind("\n") + 1] or start
            yield replace(rest, text=start)
            rest = Passage(
                rest.line + start.count("\n"), self.heading, rest.text[len(start) :], True
            )
        yield rest


def passages(markdown: str) -> list[Passage]:
    # Text pasted from a page has no-break spaces, also after a list's dashes.
    markdown = markdown.replace("\xa0", " ")
    lines, found = markdown.split("\n"), list[Passage]()
    for start, end, heading, is_code in _blocks(markdown):
        last = found[-1] if found else None
        if is_code and last and last.heading == heading and last.text.endswith(":"):
            start = found.pop().line - 1
        text = "\n".join(line.rstrip() for line in lines[start:end]).rstrip()
        found.append(Passage(start + 1, heading, text))
    return found


def _blocks(markdown: str) -> Iterator[tuple[int, int, str, bool]]:
    """Each one's range of lines, its heading, and whether it is code."""
    parser = MarkdownIt("commonmark").enable("table").disable(["inline", "reference"])
    tokens = parser.parse(markdown)
    titles: dict[str, str] = {}
    for index, token in enumerate(tokens):
        is_item = token.type == "list_item_open" and token.level == 1
        is_block = token.level == 0 and not token.type.endswith(("list_open", "hr"))
        if not token.map or not (is_item or is_block):
            continue
        if token.type == "heading_open":
            titles = {tag: title for tag, title in titles.items() if tag < token.tag}
            after = tokens[index + 3 : index + 4]
            # A heading with nothing under it is a rule itself.
            if after and (after[0].type != token.type or after[0].tag > token.tag):
                titles[token.tag] = " ".join(tokens[index + 1].content[:HEADING_CHARS].split())
                continue
        heading = replies.tail(" > ".join(titles.values()), HEADING_CHARS)
        yield token.map[0], token.map[1], heading, token.type in ("fence", "code_block")
