"""The owner's routes for memories and lessons. What they change is on record before it happens."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query

from hitch.audit.entries import Entry, Kind, entry
from hitch.tools.tool import Services
from hitch.toolsets.memory import answers, transfer, words
from hitch.toolsets.memory.learning import MAX_OBSERVATIONS, learning_of
from hitch.toolsets.memory.lessons import Lesson, Status
from hitch.toolsets.memory.store import MAX_MEMORIES, memories_of, sha256
from hitch.values import Value
from hitch.workspace.registry import Workspace

Limit = Annotated[int, Query(ge=1, le=max(MAX_MEMORIES, MAX_OBSERVATIONS))]


class Delivery(Value):
    files: list[transfer.File]
    force: bool = False


def router(services: Services) -> APIRouter:
    routes = APIRouter(prefix="/owner/memory")
    _add_memories(routes, services)
    _add_lessons(routes, services)
    return routes


def _add_memories(routes: APIRouter, services: Services) -> None:
    selected = _selected(services)

    @routes.get("/memories")
    def listed(chosen: Workspace = selected, query: str = "", limit: Limit = 200) -> Any:
        with memories_of(services, chosen) as store:
            terms = words.terms(query[: words.MAX_QUERY_CHARS])
            found = store.best(terms, limit + 1) if query else store.newest()
            entries, damaged = [*map(answers.Entry.of, found[:limit])], answers.damage(store)
        return {"memories": entries, "hasMore": len(found) > limit, "damaged": damaged}

    @routes.get("/memory")
    def shown(id: str, chosen: Workspace = selected) -> answers.Entry:
        with memories_of(services, chosen) as store:
            memory = store.get(id)
        return answers.Entry.of(memory, memory.content)

    @routes.get("/file")
    def file(id: str, chosen: Workspace = selected) -> transfer.File:
        with memories_of(services, chosen) as store:
            return transfer.File(id=id, data=store.data(id))

    @routes.get("/files")
    def files(chosen: Workspace = selected, after: str = "") -> transfer.Export:
        with memories_of(services, chosen) as store:
            return transfer.exported(store, after)

    @routes.post("/files")
    def save(asked: Delivery, chosen: Workspace = selected) -> transfer.Import:
        with memories_of(services, chosen) as store:
            plan = transfer.planned(store, asked.files, asked.force)
            actions = dict.fromkeys(plan.added, "add") | dict.fromkeys(plan.replaced, "edit")
            new = {each.id: each.data for each in asked.files if each.id in actions}
            store.require_room(new)
            services.trail.add(
                _act(chosen, actions[name], name, sha256=sha256(data)) for name, data in new.items()
            )
            store.write(new)
        return plan

    @routes.post("/delete")
    def delete(id: str, chosen: Workspace = selected) -> dict[str, str]:
        with memories_of(services, chosen) as store:
            services.trail.add([_act(chosen, "delete", store.known(id))])
            store.remove(id)
        return {"deleted": id}


def _add_lessons(routes: APIRouter, services: Services) -> None:
    selected = _selected(services)

    @routes.get("/lessons")
    def lessons(
        chosen: Workspace = selected, status: Status | None = None, limit: Limit = 200
    ) -> Any:
        learning = learning_of(services, chosen)
        found = list(learning.latest(status, 0, limit))
        return {"observations": found, "hasMore": learning.count(status) > limit}

    @routes.post("/rollback")
    def roll_back(id: str, chosen: Workspace = selected) -> Lesson:
        learning = learning_of(services, chosen)
        with memories_of(services, chosen) as store:
            services.trail.add([_act(chosen, "roll back", learning.revocable(id).id)])
            return learning.roll_back(id, store)

    @routes.post("/prune")
    def prune(chosen: Workspace = selected, everything: bool = False) -> dict[str, int]:
        learning = learning_of(services, chosen)
        services.trail.add([_act(chosen, "prune", "all observations" if everything else "unused")])
        return {"pruned": learning.prune(everything)}


def _selected(services: Services) -> Any:
    def select(workspace: str | None = None) -> Workspace:
        return services.workspaces.select(workspace)

    return Depends(select)


def _act(workspace: Workspace, action: str, subject: str, **more: str) -> Entry:
    details = {"toolset": "memory", "action": action, "subject": subject, **more}
    return entry(Kind.DATA, workspace, details=details)
