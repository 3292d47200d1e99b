"""How far one parent's paging has come, and whether that is all."""

from __future__ import annotations

from msgspec import Struct

from hagrid_actors.model.errors import Fail


class Progress(Struct, frozen=True, gc=False):
    pages: int = 0
    received: int = 0
    """Records in all pages so far, good or bad."""
    on_page: int = 0
    total: int | None = None
    """The latest that the API gave."""
    risen: int = 0
    fallen: int = 0
    """By how much, in all, the total has gone up and down."""

    def after(self, records: int, total: int | None) -> Progress:
        # Some APIs count over the page's own rows, and so say 0 on an empty one.
        if total is None or not (total or records or self.total is None):
            total = self.total
        change = 0 if total is None or self.total is None else total - self.total
        risen, fallen = self.risen + max(change, 0), self.fallen + max(-change, 0)
        return Progress(self.pages + 1, self.received + records, records, total, risen, fallen)

    @property
    def is_at_steady_total(self) -> bool:
        """A total that moves, or that was passed, may count something else, such as the records that remain."""
        return self.received == self.total and not (self.risen or self.fallen)

    def require_all(self, allow_for_changes: bool = True) -> None:
        """A total that moved shows rows coming and going, each of which may have been on either side of us."""
        allowance = self.risen + self.fallen if allow_for_changes else 0
        if self.total is not None and self.received < self.total - allowance:
            raise Fail(
                f"the API gave a total of {self.total} records, but its pages ended at {self.received}; "
                "check the paginator, or give it total=False if that total counts something else"
            )
