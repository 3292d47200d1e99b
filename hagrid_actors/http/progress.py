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
    lowest_total: int = 0
    highest_total: int = 0
    empty_in_a_row: int = 0

    def after(self, records: int, total: int | None) -> Progress:
        known, lowest, highest = self.total, self.lowest_total, self.highest_total
        # Some APIs count over the page's own rows, and so say 0 on an empty one.
        if total is not None and (total or records or known is None):
            lowest, highest = (total, total) if known is None else (min(lowest, total), max(highest, total))
            known = total
        empty = 0 if records else self.empty_in_a_row + 1
        return Progress(self.pages + 1, self.received + records, records, known, lowest, highest, empty)

    @property
    def is_at_steady_total(self) -> bool:
        """A total that moves, or that was passed, may count something else, such as the records that remain."""
        return self.total is not None and self.received == self.lowest_total == self.highest_total

    @property
    def reached_total(self) -> bool:
        """A total that moved shows rows coming and going, each of which may have been on either side of us."""
        return self.total is not None and self.received >= self.lowest_total - (self.highest_total - self.lowest_total)

    def require_all(self) -> None:
        if self.total is not None and not self.reached_total:
            raise Fail(
                f"the API gave a total of {self.total} records, but its pages ended at {self.received}; "
                "check the paginator, or give it total=False if that total counts something else"
            )
