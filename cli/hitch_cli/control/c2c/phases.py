"""The stages of a task, and whom it waits for."""

from enum import StrEnum


class Phase(StrEnum):
    INIT = "INIT"
    PLAN_RECEIVED = "PLAN_RECEIVED"
    EXECUTING = "EXECUTING"
    EXECUTED_LOCAL = "EXECUTED_LOCAL"
    EXECUTED_SENT = "EXECUTED_SENT"
    DONE = "DONE"
    BLOCKED = "BLOCKED"


class Waiting(StrEnum):
    NONE = "none"
    GPT_PLAN = "GPT_PLAN"
    GPT_REVIEW = "GPT_REVIEW"
    USER = "USER"
