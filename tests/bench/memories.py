"""Searching 10,000 memories, on an instance of its own, since a toolset adds to the catalogue."""

import random
import re
from collections import Counter
from itertools import accumulate
from pydoc_data.topics import topics

from bench.reads import EMPTY, sampled
from bench.rows import Row, within
from bench.timing import timed

MEMORIES = 10_000
RARE, RARE_HOLDERS = "zeppelin", 10
EVERYWHERE = "gazette"
QUESTION = "how is an exception raised in the class body"


def texts():
    """Titles and bodies, with the words of Python's reference manual, as often as it has them."""
    counts = Counter(re.findall(r"[a-z]+", " ".join(topics.values()).lower()))
    words, weights, chance = list(counts), list(accumulate(counts.values())), random.Random(0)

    def some(least, most):
        return " ".join(chance.choices(words, cum_weights=weights, k=chance.randint(least, most)))

    for number in range(MEMORIES):
        rare = f" {RARE}" * (number % (MEMORIES // RARE_HOLDERS) == 0)
        yield some(3, 8), f"{some(30, 150)} {EVERYWHERE}{rare}"


def measure(stage):
    folder, holders = stage.folder / "memories", Counter()
    folder.mkdir()
    for number, (title, body) in enumerate(texts()):
        (folder / f"m{number}.md").write_text(f"---\ntitle: {title}\n---\n\n{body}\n")
        holders.update(set(f"{title} {body}".split()))
    del holders[EVERYWHERE]
    ((common, most),) = holders.most_common(1)
    queries = {
        f"a word that {RARE_HOLDERS} hold": RARE,
        f"a word that {most:,} hold": common,
        "a word in every text and no title": EVERYWHERE,
        f"a question of {len(QUESTION.split())} words": QUESTION,
    }
    with stage.instance() as hitch:
        hitch.up(stage.small, policy="toolsets: [memory]")
        assert len(hitch.ok("memory", "import", folder)["added"]) == MEMORIES
        hitch.ok("restart")
        client = hitch.connect()

        def search(query):
            found = client("read_capability", name="memory_search", arguments={"query": query})
            assert len(found["memories"]) == 5

        first = timed(lambda: search(RARE))
        for name, query in queries.items():
            ours, empty = sampled(client, 100, lambda query=query: search(query))
            yield within(f"Search of {MEMORIES:,} memories, {name}", ours, EMPTY, empty, 10)
        yield Row(f"The first search of {MEMORIES:,} memories, once", f"{first:.2f} s")
