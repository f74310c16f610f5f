"""Turns what the gateway's parts count and hold into standing problems and notifications.

It looks at them from time to time, so that a fault costs the stream lane no more than its counter.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from gateway.agent.service import Agents
from gateway.core.clock import Instant
from gateway.core.drops import Drops
from gateway.core.timers import Timers
from gateway.notify.losses import Loss, LossReports
from gateway.notify.notifier import Notifier
from gateway.notify.standing import StandingProblems
from gateway.runtime.connections import Connections
from gateway.runtime.group_commit import GroupCommit
from gateway.runtime.running_step import RunningStep

LOOK_EVERY = 1.0


class FaultWatch:
    """Looks at the gateway's counters each second, and reports what is new."""

    def __init__(
        self,
        problems: StandingProblems,
        losses: LossReports,
        notifier: Notifier,
        agents: Agents,
        connections: Connections,
        commits: GroupCommit,
        steps: Callable[[], Iterable[RunningStep]],
        lookouts: Sequence[Callable[[Instant], None]],
    ) -> None:
        """`lookouts` find faults that no counter shows, and report them themselves."""
        self._problems = problems
        self._losses = losses
        self._notifier = notifier
        self._agents = agents
        self._connections = connections
        self._commits = commits
        self._steps = steps
        self._lookouts = lookouts
        self._subjects: set[str] = set()
        self._refused_topics: set[str] = set()
        self._link_problems: set[tuple[str, str]] = set()

    def keep_looking(self, timers: Timers, now: Instant) -> None:
        timers.at(now.steady + LOOK_EVERY, partial(self.keep_looking, timers))
        for look_out in self._lookouts:
            look_out(now)
        self.look()

    def look(self) -> None:
        self._report_problems()
        self._report_link_problems()
        for where, noun, drops in self._all_drops():
            for reason, (count, detail) in drops.take_untold().items():
                if not self._is_own_echo(detail):
                    self._losses.add(Loss("dropped", where, noun, f"dropped ({reason})"), detail, count)

    def _is_own_echo(self, detail: str) -> bool:
        """Whether a broker has refused a channel's topic before. Each notice of that is refused in turn."""
        topic = next((each for each in self._notifier.topics() if detail.startswith(f"{each}: ")), None)
        was_told = topic in self._refused_topics
        if topic:
            self._refused_topics.add(topic)
        return was_told

    def _report_problems(self) -> None:
        budgets = {f"budget of {scope}": why for scope, why in self._agents.spent_budgets().items()}
        found = {
            **budgets,
            **{f"account {name}": why for name, why in self._agents.account_problems().items()},
            **{f"channel {name}": why for name, why in self._notifier.channel_problems().items()},
            **({"store": self._commits.error.message} if self._commits.error else {}),
        }
        for subject in sorted(self._subjects | found.keys()):
            self._problems.report(subject, found.get(subject), is_told=subject in budgets)
        self._subjects = set(found)

    def _report_link_problems(self) -> None:
        """Tell people of each new one. `status` already lists them, under their connection."""
        links = self._connections.links
        found = {(name, subject): why for name in links for subject, why in links[name].problems.items()}
        for (name, subject), why in found.items():
            if (name, subject) not in self._link_problems:
                self._losses.add(
                    Loss("problem", f"Connection {name}", "problem", "found"), f"{subject}: {why}"
                )
        self._link_problems = set(found)

    def _all_drops(self) -> Iterator[tuple[str, str, Drops]]:
        yield "Notifications", "notification", self._notifier.drops
        for name, link in self._connections.links.items():
            yield f"Connection {name}", "message", link.drops
        for name, outbox in self._connections.outboxes.items():
            yield f"Connection {name}", "forward", outbox.drops
        for step in self._steps():
            yield f"{step.pipeline}.{step.name}", "message", step.drops
