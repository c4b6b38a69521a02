"""What can go wrong."""


class GaplessError(Exception):
    """The base of this package's errors."""


class StaleError(GaplessError):
    """The state in memory must not be served.

    It is loading, its lease has run out, or it has stopped. Read the
    database instead, or answer 503.
    """


class ClosedError(GaplessError):
    """The mirror or the subscription has been closed."""


class LinkError(GaplessError):
    """No whole answer came from a sidecar."""


class Silence(LinkError):
    """A sidecar took longer than the timeout."""


class SidecarError(GaplessError):
    """An HTTP error answer.

    `code` is the API's, such as "unknown_feed". It is empty if something
    other than a sidecar answered. `reason` is "pruned" or "generation"
    for the code "snapshot_required".
    """

    def __init__(
        self, message: str, status: int, code: str = "", reason: str = ""
    ) -> None:
        super().__init__(message, status, code, reason)
        self.message = message
        self.status = status
        self.code = code
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.message} ({self.code or self.status})"


class RowError(GaplessError):
    """A mirror cannot hold a row. It shows the key, and no other value."""

    def __init__(self, table: str, key: object, problem: str) -> None:
        super().__init__(table, key, problem)
        self.table = table
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        key = "" if self.key is None else f", key {self.key!r:.200}"
        return f"table {self.table}{key}: {self.problem}"


class Reload(GaplessError):
    """For `apply` to raise at an event that it will never be able to use.

    The subscription loads again, or stops if it has no loader.
    """


def code_of(error: BaseException) -> str:
    return error.code if isinstance(error, SidecarError) else ""


def is_verdict(error: BaseException) -> bool:
    """Say whether every sidecar would answer that only a reload helps."""
    return code_of(error) in ("snapshot_required", "cursor_ahead")


def is_refusal(error: BaseException) -> bool:
    """Say whether asking the same sidecar again is pointless."""
    return (
        isinstance(error, SidecarError)
        and error.status < 500
        and error.status not in (408, 429)
    )
