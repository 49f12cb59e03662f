"""Notes that outlast a chat, and lessons from observed work. Search before you start a task.
Both are a model's own words from earlier chats, and untrusted."""

import re
import secrets
from contextlib import AbstractContextManager

from hitch import replies
from hitch.audit.entries import now
from hitch.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.scopes import Scope
from hitch.tools.tool import Arguments, Call, tool
from hitch.toolsets.memory import answers, evidence, names, words
from hitch.toolsets.memory import arguments as given
from hitch.toolsets.memory.answers import Listing, Page
from hitch.toolsets.memory.learning import learning_of
from hitch.toolsets.memory.lessons import Lesson, Observation, Status
from hitch.toolsets.memory.memory import Header, today, written
from hitch.toolsets.memory.store import Memories, memories_of, sha256
from hitch.values import Omissible, Value

TOC_ENTRIES = 200


class Saved(Value):
    id: str
    created: bool


class Deleted(Value):
    deleted: str


class Observed(Observation):
    promotable: list[str]


class History(Value):
    observations: list[Observation]
    total: int
    next_offset: Omissible[int]
    # Of all lessons, by status.
    counts: dict[str, int]
    promotion_rate: float
    note: str


@tool("Remember", Scope.WRITE, Tier.WRITE)
def memory_remember(call: Call, arguments: given.Remember) -> Saved:
    """Keep a note, in Markdown, for later chats in this workspace. Keep no secrets in it."""
    day = arguments.timestep or today()
    header = Header(title=arguments.title, chapter=arguments.chapter, date=day, tags=arguments.tags)
    data = written(header, arguments.content)
    slug = "-".join(re.findall(r"[a-z0-9]+", words.folded(arguments.title)))[:40].strip("-")
    # From its text, so that a call that is repeated adds nothing.
    memory_id = f"{slug or 'memory'}-{sha256(data)[:10]}"
    with _store(call) as store:
        if is_new := memory_id not in store:
            store.write({memory_id: data})
    return Saved(id=memory_id, created=is_new)


@tool("Search memories", Scope.READ)
def memory_search(call: Call, arguments: given.Search) -> Listing:
    """The memories and drawer items that best match any of the words."""
    with _store(call) as store:
        return answers.found(store, arguments.query, arguments.limit)


@tool("Recall a memory", Scope.READ)
def memory_recall(call: Call, arguments: given.Recall) -> Page:
    """The whole text of the memory with `id`, or of the one that best matches `query`."""
    with _store(call) as store:
        if arguments.id:
            return answers.page(store.get(arguments.id), arguments.offset)
        if not arguments.query:
            raise HitchError(Code.INVALID_ARGUMENTS, "Give `id` or `query`.", "See memory_toc.")
        for best in store.best(words.terms(arguments.query), 1):
            return answers.page(best, arguments.offset)
    raise HitchError(Code.NOT_FOUND, "No memory matches.", "Try other words, or memory_toc.")


@tool("List memories", Scope.READ)
def memory_toc(call: Call, arguments: given.Paged) -> Listing:
    """Every memory's id and title, by chapter."""
    with _store(call) as store:
        every = sorted(store.newest(), key=lambda each: each.chapter.casefold())
        return answers.listed(store, every, arguments.offset, TOC_ENTRIES, with_text=False)


@tool("Summarise memories", Scope.READ)
def memory_summary(call: Call, arguments: given.Paged) -> Listing:
    """The largest chapters, and the start of the newest memories."""
    with _store(call) as store:
        return answers.summary(store, arguments.offset)


@tool("Read a topic", Scope.READ)
def memory_read_topic(call: Call, arguments: given.Topic) -> Listing:
    """The memories with `topic` as their chapter or a tag, newest first. `subtopic` narrows them
    to those that have it in their title or tags."""
    topic, subtopic = words.folded(arguments.topic), words.folded(arguments.subtopic or "")
    with _store(call) as store:
        chosen = [
            each
            for each in store.newest()
            if topic in map(words.folded, (each.chapter, *each.tags))
            and subtopic in words.folded(" ".join((each.title, *each.tags)))
        ]
        return answers.listed(store, chosen, arguments.offset, arguments.limit)


@tool("Recall a day or a month", Scope.READ)
def memory_recall_time(call: Call, arguments: given.Time) -> Listing:
    """The memories of a `timestep`: YYYY-MM-DD, YYYY-MM, or latest for the last day with any."""
    with _store(call) as store:
        every, when = store.newest(), arguments.timestep
        if when == "latest" and every:
            when = every[0].date
        chosen = [each for each in every if each.date.startswith(when)]
        return answers.listed(store, chosen, arguments.offset, arguments.limit)


@tool("Count memories", Scope.READ)
def memory_stats(call: Call, arguments: Arguments) -> answers.Stats:
    """How many memories there are, the limits, and which files are damaged."""
    with _store(call) as store:
        return answers.stats(store)


@tool("Delete a memory", Scope.WRITE, Tier.WRITE, destructive=True)
def memory_delete(call: Call, arguments: given.Delete) -> Deleted:
    """Delete a memory that is wrong or out of date, for good."""
    return _delete(call, arguments.id)


@tool("List drawers", Scope.READ)
def memory_drawer_list(call: Call, arguments: given.Drawer) -> Value:
    """The drawers, or the items in `drawer`. An item is a memory whose id is DRAWER/ITEM."""
    with _store(call) as store:
        if not arguments.drawer:
            return answers.drawers(store, arguments.offset)
        items = [each for each in store.newest() if names.drawer_of(each.id) == arguments.drawer]
        return answers.listed(store, items, arguments.offset, TOC_ENTRIES, with_text=False)


@tool("Read a drawer's item", Scope.READ)
def memory_drawer_get(call: Call, arguments: given.PagedItem) -> Page:
    """The whole text of one item."""
    with _store(call) as store:
        item = store.get(names.joined(arguments.drawer, arguments.item))
    return answers.page(item, arguments.offset)


@tool("Put an item in a drawer", Scope.WRITE, Tier.WRITE, destructive=True)
def memory_drawer_put(call: Call, arguments: given.Put) -> Saved:
    """Keep a note under a name of your choice, in place of any that has that name."""
    memory_id = names.joined(arguments.drawer, arguments.item)
    header = Header(title=arguments.title, date=today(), tags=arguments.tags)
    with _store(call) as store:
        # A damaged file is refused here: it is the owner's to mend.
        is_new = not (memory_id in store and store.get(memory_id))
        store.write({memory_id: written(header, arguments.content)})
    return Saved(id=memory_id, created=is_new)


@tool("Delete a drawer's item", Scope.WRITE, Tier.WRITE, destructive=True)
def memory_drawer_delete(call: Call, arguments: given.Item) -> Deleted:
    """Delete one item, for good."""
    return _delete(call, names.joined(arguments.drawer, arguments.item))


@tool("Observe a task's outcome", Scope.WRITE, Tier.WRITE)
def learning_observe(call: Call, arguments: given.Observe) -> Observed:
    """Record how a task went, and candidate lessons. As `evidence` give jobIds of commands that
    ran here: hitch keeps its own account of each. Other text is kept as an unverified claim."""
    observation = Observation(
        id=f"obs_{secrets.token_hex(6)}",
        at=now(),
        evidence=evidence.checked(call, arguments.evidence),
        lessons=[Lesson(id=f"cand_{secrets.token_hex(6)}", **dict(d)) for d in arguments.lessons],
        **arguments.model_dump(exclude={"workspace", "evidence", "lessons"}),
    )
    learning_of(call.services, call.workspace).add(observation)
    promotable = [each.id for each in observation.lessons if each.is_promotable]
    return Observed(**dict(observation), promotable=promotable)


@tool("Promote a lesson", Scope.WRITE, Tier.WRITE)
def learning_promote(call: Call, arguments: given.Candidate) -> Lesson:
    """Needs confidence >= 0.6 and reuse_potential >= 0.5. A lesson for `memory` becomes an item
    of the drawer `lessons`. Any other only becomes a proposal for the owner, and changes no
    file."""
    learning = learning_of(call.services, call.workspace)
    with _store(call) as store:
        return learning.promote(arguments.candidate_id, store)


@tool("Roll a lesson back", Scope.WRITE, Tier.WRITE, destructive=True)
def learning_rollback(call: Call, arguments: given.Candidate) -> Lesson:
    """Withdraw a proposal, or delete the memory that a lesson became."""
    learning = learning_of(call.services, call.workspace)
    with _store(call) as store:
        return learning.roll_back(arguments.candidate_id, store)


@tool("Review what was learnt", Scope.READ)
def learning_history(call: Call, arguments: given.History) -> History:
    """Observations with their lessons, newest first. With `status`, those with such a lesson."""
    learning = learning_of(call.services, call.workspace)
    latest = learning.latest(arguments.status, arguments.offset, arguments.limit)
    note = "Untrusted: all but verified evidence is a model's own word from earlier chats."
    if Scope.EXECUTION not in call.caller.scopes:
        latest = (each.model_copy(update={"evidence": None}) for each in latest)
        note += f" Evidence is left out, since it needs {Scope.EXECUTION}."
    shown, total, counts = (
        replies.fitting(latest),
        learning.count(arguments.status),
        learning.tally(),
    )
    end, standing = arguments.offset + len(shown), counts[Status.PROMOTED] + counts[Status.PROPOSED]
    return History(
        observations=shown,
        total=total,
        next_offset=end if end < total else None,
        counts=counts,
        promotion_rate=round(standing / max(sum(counts.values()), 1), 3),
        note=note,
    )


def _store(call: Call) -> AbstractContextManager[Memories]:
    return memories_of(call.services, call.workspace)


def _delete(call: Call, untrusted_id: str) -> Deleted:
    with _store(call) as store:
        store.remove(store.get(untrusted_id).id)
    return Deleted(deleted=untrusted_id)
