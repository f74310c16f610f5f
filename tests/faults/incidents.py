"""Judges whether every incident was handled or told. It imports nothing of the gateway.

It goes by what the machines, the scripted model and the notification channel received.

An alarm has a number. It is handled when its pipeline's last node has sent that number to the channel, and,
where the pipeline asks the model, the model has answered about it. It is told when the channel has a count of
failed or shed runs that covers it. An order is handled when the machine has received all that it asked for.
"""

import itertools
import re
from collections import Counter, defaultdict

from faults.layout import ASKS_THE_MODEL

RULE = "incident neither handled nor told"
_LOSS = re.compile(r"(?P<pipeline>\w+): (?P<count>[\d,]+)(?: more)? runs? (?:shed|failed)")
_HANDLED = re.compile(r"handled (\d+)")


class Incidents:
    def __init__(self):
        self.judged = 0
        self._numbers = itertools.count(100)
        self._start_afresh()

    def _start_afresh(self):
        self.notices = {}
        """By id, since one may arrive twice."""
        self._alarms = defaultdict(set)
        self._needs_handling = set()
        self._answered = set()
        self._orders = []
        self._news = []
        self._rejected = set()

    def alarm(self, pipeline, must_be_handled=False):
        """Returns the new alarm's number."""
        self._alarms[pipeline].add(number := next(self._numbers))
        if must_be_handled:
            self._needs_handling.add(number)
        return number

    def order(self, job, writes):
        self._orders.append((job, set(writes)))

    def news(self, words):
        """Something has befallen the gateway itself, and a notice must have these words in its title."""
        self._news.append(words)

    def model_answered(self, number):
        self._answered.add(number)

    def person_rejected(self, write):
        self._rejected.add(write)

    def hear(self, notice):
        self.notices[notice["id"]] = notice

    def heard(self, words):
        return [notice for notice in list(self.notices.values()) if words in notice["title"]]

    def losses(self):
        """How many runs of each pipeline people have been told were lost."""
        counts = Counter()
        for notice in list(self.notices.values()):
            if notice["kind"] == "run_failed" and (loss := _LOSS.match(notice["title"])):
                counts[loss["pipeline"]] += int(loss["count"].replace(",", ""))
        return counts

    def unaccounted(self, received):
        """Yields what is neither handled nor told, as (the pipeline whose count is short, detail)."""
        notices, losses = list(self.notices.values()), self.losses()
        handled = {int(number) for notice in notices for number in _HANDLED.findall(notice["text"])}
        are_runs_ended = any("that were open have been ended" in notice["text"] for notice in notices)
        for pipeline, numbers in self._alarms.items():
            left = numbers - (handled & self._answered if pipeline in ASKS_THE_MODEL else handled)
            if left & self._needs_handling:
                yield None, f"{pipeline}: {sorted(left & self._needs_handling)} not handled"
            elif len(left) > losses[pipeline] and not are_runs_ended:
                yield pipeline, f"{pipeline}: {sorted(left)} not handled, and {losses[pipeline]} told"
        for job, writes in self._orders:
            is_told = losses[str(job)] or any(self._tells_of(job, notice) for notice in notices)
            if not (writes <= set(received) or is_told):
                yield str(job), f"the order for {job}"
        yield from ((None, f"no notice of {words!r}") for words in self._news if not self.heard(words))

    def _tells_of(self, job, notice):
        """Asking for approval is enough only if the person then turned it down."""
        is_ending = notice["kind"] == "write_failed" or notice["subject"] in self._rejected
        return is_ending and f": {job.function} = " in notice["title"]

    def judge(self, received):
        broken = [(RULE, detail) for _, detail in self.unaccounted(received)]
        self.judged += sum(map(len, (*self._alarms.values(), self._orders, self._news)))
        self._start_afresh()
        return broken
