"""Faults that last: model outages, alarm storms and damaged pages. The model is a scripted stand-in."""

import asyncio
import shutil
from contextlib import suppress
from functools import partial

from faults import disk
from faults.layout import SHORT_QUEUE, URGENT_FOR
from faults.traps import DONE, WRITE, is_refused
from gateway.core.failure import Failure
from gateway.store import backup
from support.model import error, hang_up, text

OUTAGES = (error(500), error(529), error(429), error(401), hang_up(), text("I").then(error(529)))


def _answering(site):
    def script(request):
        if request.tools:  # the gateway's probes have none
            site.incidents.model_answered(int(request.user_text.partition("alarm ")[2].split()[0]))
        return DONE

    return script


def _take_the_model_out(scene):
    site, failure = scene.site, scene.random.choice(OUTAGES)
    site.model.script = lambda _: failure
    site.incidents.news("Problem: account")
    site.begin()


async def short_model_outage(scene):
    """Every alarm waits for the model, sometimes through a kill, and must be handled."""
    site = scene.site
    _take_the_model_out(scene)
    for sensor in range(3):
        site.raise_alarm("patient", sensor, must_be_handled=True)
    scene.trial.has_struck = await site.until(lambda: site.incidents.heard("Problem: account"))
    if scene.random.random() < 0.3:
        await site.daemon.restart()
    site.model.script = _answering(site)


async def long_model_outage(scene):
    """The runs outwait `maxAge`. An alarm that still stands when the model is back must be handled then."""
    site = scene.site
    _take_the_model_out(scene)
    for sensor in range(3):
        site.raise_alarm("urgent", sensor)
    site.raise_alarm("urgent", 3, must_be_handled=True, stands=True)
    await asyncio.sleep(URGENT_FOR)
    scene.trial.has_struck = await site.until(lambda: site.incidents.losses()["urgent"])
    if scene.random.random() < 0.5:
        await site.daemon.restart()
    site.model.script = _answering(site)


async def alarm_storm(scene):
    """More alarms than a queue keeps in memory, with a write among them or a kill. All must be handled."""
    site = scene.site
    for sensor in range(scene.random.randint(110, 150)):
        site.raise_alarm("siren", sensor, must_be_handled=True)
    if scene.random.random() < 0.5:
        scene.trial.has_struck = await scene.carry_out(scene.trial.job)
    else:
        scene.trial.has_struck = await site.until(lambda: site.incidents.heard("handled"))
        await site.daemon.restart()


async def storm_past_the_queue(scene):
    """More alarms than `maxQueued`, so that runs are shed."""
    site = scene.site
    for sensor in range(10 * SHORT_QUEUE):
        site.raise_alarm("narrow", sensor)
    scene.trial.has_struck = await site.until(lambda: site.incidents.losses()["narrow"])
    if scene.random.random() < 0.5:
        await site.daemon.restart()


async def damaged_page(file, scene):
    """The daemon meets the damage by itself, or else the next backup does. Then a write is tried."""
    site, trial, copy = scene.site, scene.trial, scene.site.folder / "backup"
    trial.broken += await site.judge()
    await site.daemon.terminate()
    trial.detail = disk.zero_a_page(site.data / file, scene.random)
    site.incidents.news(f"{file} was damaged")
    site.raise_alarm("siren", 0)
    (await site.order(WRITE, scene.random))()
    await site.daemon.restart()
    await asyncio.sleep(1.5)
    await site.daemon.terminate()
    with suppress(Failure):
        await asyncio.to_thread(backup.back_up, site.data, copy)
        shutil.rmtree(copy)
    await site.daemon.restart()
    await scene.recover()
    await site.until(lambda: site.incidents.heard(f"{file} was damaged"))
    if any("guard_memory" in notice["text"] for notice in site.incidents.heard("journal.db was damaged")):
        site.oracle.forget_past_writes()
    are_writes_stopped = file == "journal.db" or site.incidents.heard("Writes are stopped")
    trial.broken += await site.judge()
    if are_writes_stopped:
        site.forget_bystander()
        await is_refused(scene, WRITE)
        trial.broken += await site.judge()
        await site.daemon.post("/writes/resume")
    trial.has_struck = await scene.carry_out(WRITE)


UPSETS = {
    "short model outage": short_model_outage,
    "long model outage": long_model_outage,
    "alarm storm": alarm_storm,
    "storm past the queue": storm_past_the_queue,
    "damaged state.db": partial(damaged_page, "state.db"),
    "damaged journal.db": partial(damaged_page, "journal.db"),
}
