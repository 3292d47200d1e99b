"""The actor that publishes assets."""

from __future__ import annotations

from typing import Any

from hagrid_actors.publisher.results import Results
from hagrid_actors.runtime.actor import tell, unexpected
from hagrid_actors.runtime.messages import Done, Emitted, Finished, Start
from hagrid_actors.runtime.run import Run, SyncActor


class Publisher(SyncActor):
    """The one writer of a sync's results."""

    def __init__(self, run: Run, results: Results) -> None:
        super().__init__(run)
        self._results = results
        self._tables = results.tables
        senders = run.senders()
        self._senders: dict[Any, int] = {asset: senders[asset] for asset in run.plan.published}

    def handle(self, message: Any) -> None:
        if self.run.halted:
            return
        if isinstance(message, Emitted):
            self._publish(message)
            self.run.backlog.refund(len(message))
        elif isinstance(message, Done):
            self._senders[message.kind] -= 1
            if not self._senders[message.kind]:
                self._tables[message.kind].complete_indexes()  # type: ignore[index]
                self._finish_if_done()
        elif isinstance(message, Start):
            self._finish_if_done()
        else:
            raise unexpected(message)

    def _publish(self, emitted: Emitted) -> None:
        ledger = self.run.ledger
        with ledger.lock:
            if not self._results.add(emitted):
                return
            counts = ledger.assets[emitted.asset]
            counts.published += len(emitted.final)
            counts.partial += len(emitted.partial) - len(emitted.retracted)
        if emitted.final:
            ledger.analytics.event("assets_published", type=emitted.asset, assets=tuple(emitted.final))

    def _finish_if_done(self) -> None:
        if not any(self._senders.values()):
            tell(self.run.supervisor, Finished())
