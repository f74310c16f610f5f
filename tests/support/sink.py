from collections import Counter


class RecordingSink:
    """Stands where the gateway would, for testing a connector alone."""

    def __init__(self, acknowledging=True):
        self.acknowledging = acknowledging
        self.subscriptions = 0
        self.samples = []
        self.steps = []
        """The samples, grouped as they changed together."""
        self.unacknowledged = []
        self.drops = Counter()
        self.problems = {}

    def subscribed(self):
        self.subscriptions += 1

    def deliver(self, batch, receipt=None):
        for item in batch:
            self.steps.append(item if isinstance(item, list) else [item])
            self.samples += self.steps[-1]
        if receipt and self.acknowledging:
            receipt.acknowledge()
        elif receipt:
            self.unacknowledged.append(receipt.acknowledge)

    def alarms_confirmed(self):
        pass

    def holds(self, tag):
        return True

    def dropped(self, reason, detail, count=1):
        self.drops[reason] += count

    def problem(self, subject, text):
        if text is None:
            self.problems.pop(subject, None)
        else:
            self.problems[subject] = text

    def values(self, tag):
        return [sample.value for sample in self.samples if sample.tag.name == tag]
