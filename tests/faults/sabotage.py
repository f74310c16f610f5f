"""Ways to break the daemon on purpose, to show that the campaign notices."""

from connectors.opcua.commands import Variable
from gateway.notify.losses import LossReports
from gateway.runtime.group_commit import GroupCommit
from gateway.runtime.live_pipelines import LivePipelines
from gateway.runtime.outbox import Outbox
from gateway.triggers.last_passed import LastPassed
from gateway.writes.executor import Executor
from gateway.writes.journal.memory_updates import MemoryUpdater
from gateway.writes.kinds import pulse
from gateway.writes.record import Outcome
from gateway.writes.rules import authority, guard


def resend():
    write = Variable.write

    async def twice(*arguments):
        await write(*arguments)
        await write(*arguments)

    Variable.write = twice


def pass_everything():
    guard.objections = lambda case: ()


def ask_nobody():
    authority.mode_for = lambda caller, approval: "allow"


def never_let_go():
    async def claim_it_is_off(*_):
        return Outcome("confirmed"), True

    pulse.let_go = claim_it_is_off


def forget_approvals():
    recover = Executor.recover

    async def forgetting(executor):
        await recover(executor)
        await executor.void_pending("forgotten")

    Executor.recover = forgetting


def take_states_for_events():
    LastPassed.send = lambda passed, sample, _, now: passed.send_event(sample, False, now)


def forget_the_order():
    MemoryUpdater.note_decision = lambda *_: None
    LivePipelines.is_outdated = lambda *_: False  # the alarm has cleared, which would also refuse it


def acknowledge_early():
    GroupCommit.acknowledge = lambda commits, callback, *_, **__: callback()


def drop_forwards():
    Outbox.keep = lambda outbox, item, size: None


def lose_runs_in_silence():
    LossReports.add = lambda *_, **__: None


_ALL = (
    *(resend, pass_everything, ask_nobody, never_let_go, forget_approvals),
    *(take_states_for_events, forget_the_order, acknowledge_early, drop_forwards, lose_runs_in_silence),
)
SABOTAGE = {each.__name__: each for each in _ALL}
