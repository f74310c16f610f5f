import asyncio

import pytest

from connectors.contract import NoReply, Rejected
from gateway.core.failure import Failure
from gateway.core.identity import OWNER, Identity
from gateway.core.message import Origin
from gateway.writes.journal import writes as journal
from support.waiting import eventually
from support.write_rig import Device, person, rig_of, setpoint

AUTO = """interlocks: ['$tags["auto"].value']"""
TWO = setpoint() + setpoint(name="fan", tag="fan")


def raising(error):
    async def write(value):
        raise error

    return write


def held(device, tag):
    """Writes to the tag hang until the event that is returned is set."""
    gate = asyncio.Event()

    async def write(value):
        await gate.wait()
        device.values[tag] = value

    device.on_write[tag] = write
    return gate


async def test_only_allow_sends_at_once_and_every_mode_is_journaled(tmp_path):
    async with rig_of(tmp_path, setpoint()) as rig:
        modes = ("deny", "shadow", "approval", "allow")
        ended = [(await rig.call("set", mode, value="185", reason="too wet")).state for mode in modes]
        assert ended == ["refused", "shadow", "pending", "confirmed"]
        assert rig.device.writes == [("sp", 185.0)]
        assert await rig.writes.counts() == {"refused": 1, "shadow": 1, "superseded": 1, "confirmed": 1}
        [entry] = await rig.writes.audit.list(event="write.confirmed")
        shown = {key: entry["detail"][key] for key in ("before", "after", "reason", "run", "config")}
        assert shown == {"before": 180, "after": 185, "reason": "too wet", "run": "r1", "config": "c1"}
        assert await rig.writes.proposed_by("r1", "n") and not await rig.writes.proposed_by("r1", "other")


@pytest.mark.parametrize(
    ("value", "code"), [(221, "LIMIT"), (float("nan"), "UNSUITABLE"), ({"a": 1}, "UNSUITABLE")]
)
async def test_a_bad_value_is_refused_and_journaled(tmp_path, value, code):
    async with rig_of(tmp_path, setpoint()) as rig:
        write = await rig.call("set", value=value)
        assert (write.state, write.code, rig.device.writes) == ("refused", code, [])


async def test_old_news_moves_nothing(tmp_path):
    async with rig_of(tmp_path, setpoint()) as rig:
        now = rig.store.clock.now()
        for origin, code in [(Origin(now, replayed=True), "REPLAYED"), (Origin(now.after(-301)), "STALE")]:
            assert (await rig.call("set", caller=rig.caller(origin=origin), value=185)).code == code
        assert rig.device.writes == []


async def test_a_role_is_needed_to_write_and_no_role_may_only_read(tmp_path):
    async with rig_of(tmp_path, setpoint() + "look: {type: read, tags: [sp]}") as rig:
        no_run_as = rig.caller(identity=Identity("p"))
        assert (await rig.call("look", caller=no_run_as))["sp"]["value"] == 180
        other_role = rig.caller(identity=Identity("p", frozenset(["Other"])))
        bare_token = rig.caller(identity=Identity("token"), pipeline=None)
        for name, caller in [("set", no_run_as), ("look", other_role), ("look", bare_token)]:
            with pytest.raises(Failure, match="no role that may execute"):
                await rig.call(name, caller=caller)


async def test_history_is_per_target_and_survives_a_restart(tmp_path):
    limits, device = "minInterval: 60s, maxMovement: {total: 12, within: 1h}", Device()
    functions = setpoint(limits=limits) + setpoint(limits=limits, name="other")
    async with rig_of(tmp_path, functions, device) as rig:
        assert (await rig.call("set", value=188)).state == "confirmed"
    async with rig_of(tmp_path, functions, device) as rig:
        assert (await rig.call("other", value=189)).code == "INTERVAL"
        rig.skip(60)
        await rig.writes.prune(rig.store.clock.now(), 1)
        assert (await rig.call("other", value=183)).code == "MOVEMENT"
        assert (await rig.call("other", value=184)).state == "confirmed"


async def test_a_second_proposal_waits_for_the_read_back_and_steps_from_there(tmp_path):
    async with rig_of(tmp_path, setpoint(limits="maxStep: 10")) as rig:
        up, down = await asyncio.gather(rig.call("set", value=190), rig.call("set", value=170))
        assert (up.state, down.code, rig.device.writes) == ("confirmed", "STEP", [("sp", 190)])


async def test_two_writes_that_exclude_each_other_cannot_both_pass(tmp_path):
    functions = setpoint("""interlocks: ['$tags["fan"].value < 60']""") + setpoint(
        """interlocks: ['$tags["sp"].value < 200']""", name="fan", tag="fan"
    )
    async with rig_of(tmp_path, functions) as rig:
        gate = held(rig.device, "sp")
        first = asyncio.create_task(rig.call("set", value=210))
        await eventually(lambda: rig.device.writes)
        assert (await rig.call("fan", value=90)).code == "INTERLOCK"
        gate.set()
        assert (await first).state == "confirmed"


async def test_a_hung_write_holds_up_no_other_and_is_not_abandoned(tmp_path):
    async with rig_of(tmp_path, TWO) as rig:
        gate = held(rig.device, "sp")
        hung = asyncio.create_task(rig.call("set", value=185))
        await eventually(lambda: rig.device.writes)
        hung.cancel()
        assert (await rig.call("fan", value=60)).state == "confirmed"
        draining = asyncio.create_task(rig.writes.drain())
        gate.set()
        await draining
        assert await rig.writes.counts() == {"confirmed": 2}


async def test_the_guard_runs_again_just_before_the_send(tmp_path):
    async with rig_of(tmp_path, setpoint(AUTO)) as rig:
        read = rig.device.read

        async def read_then_go_manual(tags):
            samples = await read(tags)
            rig.device.values["auto"] = False
            return samples

        rig.device.read = read_then_go_manual
        assert ((await rig.call("set", value=185)).code, rig.device.writes) == ("INTERLOCK", [])


@pytest.mark.parametrize("meanwhile", ["time passes", "stop", "reload"])
async def test_what_happens_during_the_commit_keeps_the_bytes_in(tmp_path, meanwhile):
    async with rig_of(tmp_path, setpoint()) as rig:
        stopping = []

        def interfere(write):
            if write.state == "sending" and meanwhile == "stop":
                stopping.append(asyncio.create_task(rig.writes.stop(OWNER)))
            elif write.state == "sending" and meanwhile == "reload":
                rig.configure(setpoint(limits="maxStep: 1"))
            elif write.state == "sending":
                rig.skip(1.1)

        rig.writes.on_change.append(interfere)
        assert ((await rig.call("set", value=185)).state, rig.device.writes) == ("failed", [])
        await asyncio.gather(*stopping)


async def test_a_refusal_by_the_device_is_not_retried_and_locks_nothing(tmp_path):
    async with rig_of(tmp_path, setpoint()) as rig:
        rig.device.on_write["sp"] = raising(Rejected("BadNotWritable"))
        write = await rig.call("set", value=185)
        assert (write.state, write.detail, len(rig.device.writes)) == ("failed", "BadNotWritable", 1)
        rig.device.on_write.clear()
        assert (await rig.call("set", value=185)).state == "confirmed"


async def test_no_reply_locks_the_target_until_the_value_is_read(tmp_path):
    device = Device()
    async with rig_of(tmp_path, setpoint(), device) as rig:
        device.on_write["sp"] = raising(NoReply("cut"))
        lost = await rig.call("set", value=185)
        device.on_write.clear()
    async with rig_of(tmp_path, setpoint(), device) as rig:
        assert (await rig.call("set", value=186)).code == "LOCKED"
        assert [write.state for write in await rig.writes.awaiting(OWNER)] == ["unknown"]
        rig.show("sp", 185.0)
        await rig.until(lost, state="confirmed")
        assert (await rig.call("set", value=186)).state == "confirmed"
        assert device.writes == [("sp", 185), ("sp", 186)]


async def test_a_mismatch_locks_the_target_until_a_person_settles_it(tmp_path):
    async with rig_of(tmp_path, setpoint()) as rig:

        async def clamp(value):
            rig.show("sp", min(value, 200.0))

        rig.device.on_write["sp"] = clamp
        clamped = await rig.call("set", value=210)
        assert (clamped.state, clamped.changes[0].after) == ("mismatch", 200)
        assert (await rig.call("set", value=190)).code == "LOCKED"
        with pytest.raises(Failure, match="lacks the permission"):
            await rig.writes.settle(clamped.id, Identity("guest"))
        with pytest.raises(Failure, match="is mismatch; settle it with no outcome"):
            await rig.writes.settle(clamped.id, OWNER, "confirmed")
        await rig.writes.settle(clamped.id, person("a"), note="the PLC caps it")
        assert (await rig.call("set", value=190)).state == "confirmed"


async def test_read_back_by_another_tag_within_a_tolerance_or_not_at_all(tmp_path):
    functions = """
        near: {type: write, tag: sp, limits: {min: 0, max: 220}, readBack: {tag: temp, tolerance: 1}}
        blind: {type: write, tag: fan, limits: {min: 0, max: 100}, readBack: false}
    """
    async with rig_of(tmp_path, functions) as rig:
        near = await rig.call("near", value=21)
        assert (near.state, near.changes[0].after) == ("confirmed", 20)
        assert (await rig.call("blind", value=60)).state == "accepted"


async def test_without_a_journal_nothing_is_sent_but_the_stop_switch_works(tmp_path):
    async with rig_of(tmp_path, setpoint()) as rig:
        rig.fail_journal()
        for act in (rig.call("set", value=185), rig.writes.stop(OWNER), rig.writes.resume(OWNER)):
            with pytest.raises(Failure, match="cannot use"):
                await act
        assert rig.device.writes == [] and rig.writes.is_stopped


@pytest.mark.parametrize("recovers", [True, False])
async def test_an_outcome_that_cannot_be_recorded_is_recorded_later_or_unknown(
    tmp_path, monkeypatch, recovers
):
    monkeypatch.setattr(journal, "RETRY", 0.01)
    device = Device()
    async with rig_of(tmp_path, setpoint(), device) as rig:

        async def land_and_fill_the_disk(value):
            device.values["sp"] = value
            rig.fail_journal()

        device.on_write["sp"] = land_and_fill_the_disk
        write = await rig.call("set", value=185)
        assert write.state == "sending" and "cannot be recorded yet" in rig.alerts[0]
        if recovers:
            rig.mend_journal()
            await rig.until(write, state="confirmed")
    async with rig_of(tmp_path, setpoint(), device) as rig:
        assert bool(await rig.writes.audit.list(event="write.unknown")) != recovers
        assert device.writes == [("sp", 185)]


async def test_the_stop_switch_survives_a_restart(tmp_path):
    async with rig_of(tmp_path, setpoint()) as rig:
        with pytest.raises(Failure, match="writes:stop"):
            await rig.writes.stop(person("a"))
        await rig.writes.stop(OWNER, "maintenance")
    async with rig_of(tmp_path, setpoint()) as rig:
        assert (await rig.call("set", value=185)).code == "STOPPED"
        await rig.writes.resume(OWNER)
    async with rig_of(tmp_path, setpoint()) as rig:
        assert (await rig.call("set", value=185)).state == "confirmed"


@pytest.mark.parametrize(
    "seen", ["by the subscription", "moved and moved back", "between polls", "after a restart"]
)
async def test_the_operator_wins(tmp_path, seen):
    device = Device()
    async with rig_of(tmp_path, setpoint(), device) as rig:
        await rig.call("set", value=185)
        rig.show("sp")
        device.values["sp"] = 170.0
        if seen in ("by the subscription", "moved and moved back"):
            rig.show("sp")
        if seen == "moved and moved back":
            rig.show("sp", 185.0)
        if seen != "after a restart":
            assert (await rig.call("set", value=186)).code == "OPERATOR"
    async with rig_of(tmp_path, setpoint(), device) as rig:
        assert (await rig.call("set", value=186)).code == "OPERATOR"
        assert (await rig.call("set", "approval", value=186)).state == "pending"
        rig.skip(600)
        assert (await rig.call("set", value=186)).state == "confirmed"


async def test_its_own_writes_shown_late_are_no_operator(tmp_path):
    async with rig_of(tmp_path, setpoint()) as rig:
        for value in range(160, 180):
            await rig.call("set", value=value)
        for late in range(160, 180):
            rig.show("sp", float(late))
        assert (await rig.call("set", value=183)).state == "confirmed"


async def test_a_write_cannot_set_itself_off_even_through_another(tmp_path):
    async with rig_of(tmp_path, TWO) as rig:

        def after(tag, value):
            return rig.caller(trigger={"tag": tag, "value": value})

        await rig.call("set", value=185)
        rig.skip(3600)
        assert (await rig.call("set", caller=after("sp", 185), value=186)).code == "LOOP"
        assert (await rig.call("fan", caller=after("sp", 185), value=60)).state == "confirmed"
        assert (await rig.call("set", caller=after("fan", 60), value=186)).code == "LOOP"
        assert (await rig.call("set", caller=after("temp", 20), value=186)).state == "confirmed"


IN_BAND = """expect: {if: '($tags["temp"].value - $value) | abs < 2', within: 100s}"""


async def test_an_expectation_says_nothing_once_another_value_has_been_set(tmp_path):
    async with rig_of(tmp_path, setpoint(IN_BAND)) as rig:
        rig.show("temp")
        first = await rig.call("set", value=185)
        await rig.call("set", value=190)
        await rig.until(first, expectation="unknown")


@pytest.mark.parametrize("mode", ["allow", "approval"])
async def test_the_decision_on_an_older_event_is_refused_even_after_a_restart(tmp_path, mode):
    device = Device()
    async with rig_of(tmp_path, TWO, device) as rig:
        raised, cleared = (Origin(rig.store.clock.now().after(ago)) for ago in (-2, -1))
        await rig.call("fan", caller=rig.caller("shadow", origin=cleared), value=70)
        newer = await rig.call("set", caller=rig.caller(mode, origin=cleared), value=181)
    async with rig_of(tmp_path, TWO, device) as rig:
        assert (await rig.call("set", caller=rig.caller(mode, origin=raised), value=190)).code == "OVERTAKEN"
        assert await rig.writes.get(newer.id) == newer
        assert (await rig.call("fan", caller=rig.caller(origin=raised), value=60)).state == "confirmed"
        assert (await rig.call("set", caller=rig.caller(origin=cleared), value=182)).state == "confirmed"


async def test_a_move_of_the_value_in_force_is_an_operators(tmp_path):
    function = "set: {type: write, tag: sp, limits: {min: 0, max: 220}, readBack: {tag: temp, settle: 0s}}"
    async with rig_of(tmp_path, function) as rig:

        async def ramp(value):
            for step in (100, 150, value):
                rig.show("temp", step)
            rig.show("sp", value)

        rig.device.on_write["sp"] = ramp
        for value in (185, 186):
            assert (await rig.call("set", value=value)).state == "confirmed"
        rig.skip(60)
        rig.show("temp", 170)
        assert (await rig.call("set", value=187)).code == "OPERATOR"


async def test_refusals_are_bounded_and_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "MOST_REFUSALS_AN_HOUR", 3)
    monkeypatch.setattr(journal, "MOST_REFUSALS", 2)
    async with rig_of(tmp_path, setpoint()) as rig:
        rig.skip(3600 - rig.store.clock.now().steady % 3600)
        await asyncio.gather(*(rig.call("set", value=999) for _ in range(8)), return_exceptions=True)
        assert (await rig.writes.counts(), rig.writes.unjournaled_refusals) == ({"refused": 3}, 5)
        await rig.writes.prune(rig.store.clock.now(), 86_400)
        assert await rig.writes.counts() == {"refused": 2}


async def test_an_unconfirmed_write_claims_no_acknowledgement_since_qos_0_has_none(tmp_path):
    async with rig_of(tmp_path, setpoint()) as rig:

        async def fall_silent(value):
            rig.device.values["sp"] = None

        rig.device.on_write["sp"] = fall_silent
        write = await rig.call("set", value=185)
    assert (write.state, write.detail) == ("unknown", "it was sent, but sp gave no value to confirm it")
