"""The report's counts, against what each test did to a real gateway. The model is a scripted stand-in."""

import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from gateway.core.spans import Span
from gateway.evidence.report.figures import share
from gateway.evidence.report.findings import finding
from gateway.evidence.report.scoring import make_report
from gateway.store.retention import prune_runs
from support import virtual_gateway
from support.virtual_oven import Oven

on_virtual_time = partial(virtual_gateway.on_virtual_time, kind=Oven)


def counts(function):
    return {outcome: each.count for outcome, each in function.outcomes.items()}


def shadow_of(pipeline):
    [version] = pipeline.versions
    [function] = version.functions
    return function.shadow


def sequels(shadow):
    return [(each.proposed, each.sequel, each.operator) for each in reversed(shadow.comparisons)]


@pytest.mark.parametrize(
    ("count", "of", "low", "high"),
    [(81, 263, 0.2553, 0.3662), (15, 148, 0.0624, 0.1605), (0, 20, 0.0, 0.1611), (1, 29, 0.0061, 0.1718)],
)
def test_intervals_are_wilsons(count, of, low, high):
    """The bounds are those of SciPy's binomtest(count, of).proportion_ci(method="wilson")."""
    found = share(count, of)
    assert (found.low, found.high, found.is_enough) == (low, high, of >= 30)


@pytest.mark.parametrize(("count", "shown"), [(0, "0"), (1, "under 1"), (999, "over 99"), (1000, "100")])
def test_a_share_is_never_rounded_to_all_or_none(count, shown):
    [sentence] = finding("{}", share(count, 1000))
    assert f": {shown} % (" in sentence


@on_virtual_time
async def test_every_proposal_has_one_outcome(oven):
    await oven.start("approval")
    writes, person = oven.gateway.writes, oven.engineer
    first = await oven.incident(185)
    await oven.incident(185)  # joins it
    await oven.wait(28)
    await writes.approve(first, person)
    await oven.set(temp=186.0)
    await oven.wait(100)
    await writes.approve(await oven.incident(195), person, 192)
    await oven.wait(100)
    for value, reason in (200, "Too hot"), (201, " too  hot."), (202, ""):
        await writes.reject(await oven.incident(value), person, reason)
    await oven.incident(240, 150, 193)
    await oven.incident(194)
    await oven.wait(700)
    await oven.incident(196)
    await oven.set(setpoint=188.0)
    await oven.incident()
    await oven.incident(189)

    [version] = (await oven.report()).versions
    [heat] = version.functions
    assert counts(heat) == {
        "approved": 1,
        "edited": 1,
        "rejected": 3,
        "refused": 2,
        "superseded": 1,
        "expired": 1,
        "void": 1,
        "pending": 1,
    }
    assert heat.proposals == 11 == sum((await writes.counts()).values())
    assert (version.incidents, version.with_proposal.count) == (11, 10)
    assert (heat.unchanged.count, heat.unchanged.of) == (1, 5)
    assert [(e.tag, e.lower, e.higher, e.median) for e in heat.edits] == [("setpoint", 1, 0, 3)]
    assert [(reason.text, reason.count) for reason in heat.rejected_for] == [(" too  hot.", 2), (None, 1)]
    assert (heat.refused_by, heat.voided_by) == ({"LIMIT": 1, "STEP": 1}, {"MOVED": 1})
    assert (heat.time_to_decide.median, heat.time_to_decide.longest) == (1, 30)
    assert heat.responses == {"met": 1, "missed": 1}
    assert all("too few to tell" in finding for finding in heat.findings)
    spent = sum(run.cost_usd for run in await oven.gateway.run_log.list())
    assert spent > 0
    assert (version.cost_usd, version.usd_per_proposal) == pytest.approx((spent, spent / 11), abs=1e-6)


@on_virtual_time
async def test_a_new_prompt_starts_a_new_count_and_a_new_mode_does_not(oven):
    await oven.start("shadow")
    await oven.incident(185)
    await oven.reload("approval")
    await oven.incident(186, takes=5)
    await oven.reload("approval", "Second")  # while the model is answering the first prompt
    await oven.wait(20)
    await oven.incident(240)
    new, old = (await oven.report()).versions
    assert (new.is_current, new.incidents, counts(new.functions[0])) == (True, 1, {"refused": 1})
    assert (old.is_current, old.incidents, old.functions[0].proposals) == (False, 2, 2)


@on_virtual_time
async def test_shadow_is_set_beside_what_operators_did(oven):
    await oven.start("shadow")
    await oven.incident(190)
    await oven.wait(59)
    for step in 182.0, 185.0, 188.0:
        await oven.set(setpoint=step)
    await oven.wait(400)
    await oven.incident(195)
    await oven.set(setpoint=184.0)
    await oven.incident(170)
    await oven.wait(400)
    await oven.set(setpoint=175.0)
    for value in 181, 182, 183:
        await oven.incident(value)
    await oven.set(setpoint=187.0)
    await oven.incident(200)

    shadow = shadow_of(await oven.report())
    assert sequels(shadow) == [
        *((190, "same", 188), (195, "opposite", 184), (170, "nothing", None)),
        *((181, "repeated", 187), (182, "repeated", 187), (183, "same", 187), (200, "waiting", None)),
    ]
    assert (shadow.same_way.count, shadow.same_way.of) == (2, 4)
    assert [(each.higher, each.lower, each.median, each.largest) for each in shadow.how_near] == [
        (1, 1, 3, 4)
    ]
    assert shadow.how_soon.longest == 60
    assert (shadow.without_proposal.count, shadow.without_proposal.of) == (1, 4)
    assert [(move.before, move.value) for move in shadow.moves_without_proposal] == [(184, 175)]


@on_virtual_time
async def test_the_gateways_own_writes_and_gaps_are_no_evidence(oven):
    await oven.start("shadow")
    await oven.incident(190)
    await oven.write(190)
    await oven.wait(400)
    await oven.incident(195)
    oven.plant.links["plc"].cut()
    await oven.set(setpoint=195.0)
    await oven.wait(30)
    oven.plant.links["plc"].mend()
    await oven.wait(400)
    await oven.set(setpoint=190.0)  # an operator's, though the gateway once wrote the same

    shadow = shadow_of(await oven.report())
    assert [each.why_unknown for each in shadow.comparisons] == [
        "history has a gap",
        "the gateway wrote it first",
    ]
    assert (shadow.same_way.of, shadow.without_proposal.of) == (0, 1)
    assert 0.9 < shadow.covered < 0.97
    assert counts((await oven.report("direct")).versions[0].functions[0]) == {"allowed": 1}


@on_virtual_time
async def test_an_array_is_compared_by_element_and_a_write_to_one_is_no_operators(oven):
    await oven.start("deny")
    for proposed, moved in ([190, 180], [187.0, 180.0]), ([190, 190], [189.0, 170.0]):
        await oven.write(proposed, "profile")
        await oven.set(zones=moved, zone2=moved[1])
    await oven.wait(10)
    await oven.write(175, "nudge")
    await oven.wait(60)

    shadow = shadow_of(await oven.report("profile"))
    assert [sequel for _, sequel, _ in sequels(shadow)] == ["same", "opposite"]
    assert [(each.tag, each.median) for each in shadow.how_near] == [("zones[0]", 3), ("zones[1]", 0)]
    assert [each["value"] for each in oven.plant.sent] == [175, 170]
    assert (shadow.without_proposal.count, shadow.without_proposal.of) == (0, 2)
    assert counts((await oven.report("nudge")).versions[0].functions[0]) == {"allowed": 1}


@pytest.mark.parametrize(
    ("pipeline", "tag", "expected", "near"),
    [
        ("choose", "mode", [("opposite", 10), ("same", 2), ("same", 2)], 0),
        ("blow", "fan", [("same", 10), ("same", 2), ("opposite", 0)], 1),
    ],
)
@on_virtual_time
async def test_a_mode_has_no_direction_but_a_listed_quantity_has(oven, pipeline, tag, expected, near):
    await oven.start("deny")
    for steps in [10], [2], [0, 10, 2]:  # the last is a selector that is turned past two others
        await oven.write(2, pipeline)
        for step in steps:
            await oven.set(**{tag: step})
        await oven.wait(400)
        await oven.set(**{tag: 1})
        await oven.wait(20)
    shadow = shadow_of(await oven.report(pipeline))
    assert [each[1:] for each in sequels(shadow)] == expected
    assert len(shadow.how_near) == near


@on_virtual_time
async def test_an_edited_mode_is_neither_higher_nor_lower(oven):
    await oven.start("deny")
    await oven.write(2, "switch")
    [write] = await oven.gateway.writes.list()
    await oven.gateway.writes.approve(write.id, oven.engineer, 10)
    [function] = (await oven.report("switch")).versions[0].functions
    assert (counts(function), function.edits) == ({"edited": 1}, [])


@on_virtual_time
async def test_moves_are_missed_only_while_the_function_is_in_shadow(oven):
    await oven.start("deny")
    for mode, value in ("deny", 181.0), ("shadow", 170.0), ("approval", 183.0):
        await oven.reload(mode)
        await oven.wait(30)
        await oven.set(setpoint=value)
    assert [move.value for move in shadow_of(await oven.report()).moves_without_proposal] == [170]


@on_virtual_time
async def test_no_ratio_mixes_the_spans_that_retention_has_left(oven):
    await oven.start("shadow")
    for values in (181, 182), (183,), (184,):
        await oven.incident(*values)
        await oven.wait(100)
    await prune_runs(oven.gateway.store.state, oven.loop.now(), keep=150, most=100)
    [kept] = await oven.gateway.run_log.list()
    score = await oven.report()
    [version] = score.versions
    assert score.proposals_from < score.incidents_from < kept.created
    assert (version.incidents, version.functions[0].proposals) == (1, 4)
    assert version.usd_per_proposal == version.functions[0].usd_per_proposal == round(kept.cost_usd, 6)

    await oven.incident(185)
    await oven.gateway.writes.prune(oven.loop.now(), keep=50)
    score = await oven.report()
    assert score.proposals_from == score.incidents_from >= kept.created
    assert (score.versions[0].incidents, score.versions[0].functions[0].proposals) == (1, 1)


def test_what_the_released_format_stored_is_counted_and_left_as_it_is(tmp_path):
    for name in "journal", "state":
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as database:
            database.executescript((Path(__file__).parents[1] / f"store/formats/1/{name}.sql").read_text())
    before = (tmp_path / "state.db").read_bytes()
    [score] = make_report(tmp_path, Span(0, 4e9), 300, "propose", None).pipelines
    [version] = score.versions
    assert (version.version, version.incidents) == (None, 2)
    assert counts(version.functions[0]) == {"approved": 1, "pending": 1}
    assert (tmp_path / "state.db").read_bytes() == before


@virtual_gateway.on_virtual_time
async def test_incidents_that_were_shed_are_counted(site):
    await site.start(
        virtual_gateway.pipeline("{type: sample, tags: [plain]}", "maxQueued: 2", ask="{type: review}")
    )
    site.plant.set({"plain": 0})
    await site.wait(1)
    for value in range(1, 10):
        site.plant.set({"plain": value})
    await site.wait(5)
    span = Span(0, site.loop.now().wall)
    [score] = make_report(site.gateway.config.data_dir, span, 300, None, None).pipelines
    assert score.shed > 0
    assert score.shed + sum(version.incidents for version in score.versions) == site.step()["out"]
