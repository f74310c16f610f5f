"""Lets the parts that outlast a link report to whichever sink the source was last run with."""

from connectors.contract import Batch, Receipt, Sink, Tag


class SinkRelay:
    """A `Sink` that passes everything on to `target`. Until the first run there is nobody to tell."""

    def __init__(self) -> None:
        self.target: Sink | None = None

    def subscribed(self) -> None:
        if self.target:
            self.target.subscribed()

    def deliver(self, batch: Batch, receipt: Receipt | None = None) -> None:
        if self.target:
            self.target.deliver(batch, receipt)

    def alarms_confirmed(self) -> None:
        if self.target:
            self.target.alarms_confirmed()

    def holds(self, tag: Tag) -> bool:
        return self.target is not None and self.target.holds(tag)

    def dropped(self, reason: str, detail: str, count: int = 1) -> None:
        if self.target:
            self.target.dropped(reason, detail, count)

    def problem(self, subject: str, text: str | None) -> None:
        if self.target:
            self.target.problem(subject, text)
