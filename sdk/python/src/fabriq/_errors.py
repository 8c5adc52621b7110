"""The one error type."""

from __future__ import annotations

from typing import Any, Literal, get_args

ErrorKind = Literal[
    "invalid",
    "too_large",
    "denied",
    "forbidden",
    "not_found",
    "conflict",
    "full",
    "lease_lost",
    "out_of_range",
    "unavailable",
    "other",
]


class Error(Exception):
    """An operation that failed, or whose outcome is unknown.

    If `outcome_unknown` is false, the operation did not take effect and never will. If it is true, it may have, or
    may yet. `target` names the queue or topic that refused an output. The kind `other` is a newer server's reason.
    """

    def __init__(self, kind: ErrorKind, detail: str, outcome_unknown: bool = False, target: str | None = None) -> None:
        super().__init__(kind, detail, outcome_unknown, target)
        self.kind = kind
        self.detail = detail
        self.outcome_unknown = outcome_unknown
        self.target = target

    def __str__(self) -> str:
        return f"{'outcome unknown' if self.outcome_unknown else 'failed'}: {self.detail}"


def read_error(error: dict[str, Any]) -> Error:
    code = next(filter(error.get, ("lease_lost", "out_of_range")), error["code"])
    kind: Any = code if code in get_args(ErrorKind) else "other"
    return Error(kind, error["message"], error["outcome_unknown"], error.get("target"))


def in_doubt(error: Error, outcome_unknown: bool) -> Error:
    return Error(error.kind, error.detail, outcome_unknown, error.target)


def closed() -> Error:
    return Error("invalid", "the client is closed")
