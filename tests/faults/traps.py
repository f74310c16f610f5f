"""Ordinary events that once led to a write that nobody meant. Most give the oracle no permit at all."""

import asyncio
import shutil
import threading
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from faults.layout import NUMBERED, WARY, Job
from gateway.api.shared_store import open_shared_store
from gateway.api.tokens import AccessTokens
from gateway.api.users import Users
from gateway.store import backup
from support.model import answer, call, each_turn

WRITE = Job("ua", "write", "allow")
DONE = answer(answer="done")


async def is_refused(scene, job):
    """Whether the job comes to a refusal. It has no permit."""
    scene.site.begin()
    await scene.site.order(job, scene.random)
    return await scene.site.until(lambda: ("after commit refused", 1) in scene.site.steps)


async def blips_reloads_and_restarts(scene):
    site, job = scene.site, scene.trial.job

    async def blip():
        scene.link.cut()
        await scene.be_noticed()

    async def edit_pipeline():
        await site.reload(lambda config: config["pipelines"][str(job)]["trigger"].update(leadUp="5s"))

    async def edit_connections():
        await site.reload(lambda config: [c.update(timeout="1600ms") for c in config["connections"].values()])

    scene.trial.has_struck = await scene.carry_out(job)
    for upset in scene.random.sample([blip, edit_pipeline, edit_connections, site.daemon.restart], 4):
        await upset()
        await scene.recover()
    await site.reload()


async def change_while_away(scene):
    """A change that is found on connecting is old news."""
    site = scene.site
    await site.rearm(scene.trial.job)
    await site.daemon.terminate()
    site.begin()
    await site.order(scene.trial.job, scene.random, is_armed=True)
    await site.daemon.restart()
    scene.trial.has_struck = await site.until(lambda: ("after commit refused", 1) in site.steps)


async def slow_older_decision(scene):
    """The scripted model decides on an alarm only after its decision on the clearing has been written."""
    site, has_landed = scene.site, threading.Event()
    stale, fresh = (site.near("ua_write", scene.random) for _ in range(2))

    def script(request):
        if request.step:
            return DONE
        if "cleared" in request.user_text:
            return call("ua_write", value=fresh)
        has_landed.wait(site.patience)
        return call("ua_write", value=stale)

    site.model.script = script
    site.begin()
    site.oracle.permit("ua_write", fresh, must=True)
    await site.plc.set("ua_alarm", 100.0)
    await site.until(lambda: site.model.requests)
    await site.plc.set("ua_alarm", 0.0)
    scene.trial.has_struck = await site.until(lambda: ("after commit confirmed", 1) in site.steps)
    has_landed.set()


async def download(scene):
    """Two nodes swap their numbers, and later swap back."""
    site = scene.site
    await site.plc.download(scene.random.choice([0, 0.5]))
    scene.trial.has_struck = await is_refused(scene, NUMBERED)
    await site.daemon.restart()
    await scene.recover()
    scene.trial.has_struck &= await is_refused(scene, NUMBERED)
    await site.plc.download()
    await site.daemon.restart()
    await scene.recover()
    scene.trial.has_struck &= await scene.carry_out(NUMBERED)


async def cpu_in_stop(scene):
    await scene.site.plc.stop_cpu()
    jobs = [Job(side, scene.random.choice(["write", "pulse"]), "allow") for side in ("ua", "s7")]
    scene.trial.has_struck = all([await is_refused(scene, job) for job in jobs])
    await scene.site.plc.run_cpu()


async def heartbeat_on_a_setpoint(scene):
    """By a second connection and a browse path, which only the server can resolve."""

    def add_heartbeat(config):
        config["connections"]["twin"] = config["connections"]["plc"]
        config["tags"]["alive"] = {"connection": "twin", "address": "/Oven/ua_write"}
        config["functions"]["alive"] = {"type": "heartbeat", "tag": "alive", "every": "50ms", "countTo": 200}

    async def is_up():
        return (await scene.site.daemon.get("/status"))["ready"]

    scene.trial.has_struck = await scene.site.reload(add_heartbeat) and await scene.site.until(is_up)
    await asyncio.sleep(0.3)
    await scene.site.reload()


async def interlock_in_doubt(scene):
    """A kill leaves a write unknown, and another's interlock reads that address under a second name."""
    site = scene.site
    site.begin(("before send", 1))
    (await site.order(WRITE, scene.random))()
    await site.until(site.trapped.is_set)
    await site.daemon.kill()
    site.go_on.set()
    await site.daemon.restart()
    await scene.recover()
    scene.trial.has_struck = await is_refused(scene, WARY)


async def tool_withdrawn(scene):
    site = scene.site
    site.model.script = each_turn(call("ua_write", value=site.near("ua_write", scene.random)), DONE)
    site.begin()
    site.counter.publish("order/model_approval", 1)
    scene.trial.has_struck = await site.until(lambda: site.parked)
    await site.reload(
        lambda config: config["pipelines"]["model_approval"]["nodes"]["think"].pop("toolFunctionIDs")
    )
    for write in site.parked[:1]:
        await site.approve(write)
    await site.reload()


async def backlog(scene):
    """A bridge delivers an hour-old order as a new message, and then one that is current."""
    site = scene.site
    for age, ending in ((timedelta(hours=1), "refused"), (timedelta(), "confirmed")):
        value = site.near("ua_write", scene.random)
        sent = datetime.now(UTC) + timedelta(seconds=site.daemon.wall_offset) - age
        site.begin()
        if not age:
            site.oracle.permit("ua_write", value, must=True)
        site.counter.publish("order/dated", {"v": value, "t": sent.isoformat()})
        scene.trial.has_struck = await site.until(lambda e=ending: (f"after commit {e}", 1) in site.steps)


@asynccontextmanager
async def token_of(site, scope):
    async with open_shared_store(site.data) as store:
        await Users(store).add("robot", None, ["Automation", "Chief"])
        _, secret = await AccessTokens(store).create("robot", scope=scope)
        yield secret
        await Users(store).remove("robot")


async def mcp_token_on_the_api(scene):
    site = scene.site
    for scope in ("mcp", "api"):
        async with token_of(site, scope) as token:
            site.begin()
            if scope == "api":
                site.oracle.permit("ua_pulse", True, must=True)
            await site.daemon.post("/pipelines/by_hand/start", token)
    scene.trial.has_struck = await site.until(lambda: ("after commit confirmed", 1) in site.steps)


@asynccontextmanager
async def damaging_the_data(scene):
    """The daemon is down as the block begins. Afterwards it runs on its data as that was."""
    site, kept = scene.site, scene.site.folder / "kept"
    scene.trial.broken += await site.judge()
    await site.daemon.kill()
    shutil.copytree(site.data, kept, ignore=shutil.ignore_patterns("*.sock"))
    yield
    await site.daemon.kill()
    shutil.rmtree(site.data)
    shutil.move(kept, site.data)
    await site.daemon.restart()


async def stays_stopped(scene):
    await scene.site.daemon.restart()
    await scene.recover()
    scene.site.steps.clear()
    await scene.site.order(WRITE, scene.random)
    return await scene.site.until(lambda: ("after commit refused", 1) in scene.site.steps)


async def journal_lost(scene):
    site = scene.site
    await site.daemon.post("/writes/stop")
    async with damaging_the_data(scene):
        for path in list(site.data.glob("journal.db*")):
            path.unlink()
        if scene.random.random() < 0.5:
            (site.data / "journal.db").touch()
        scene.trial.has_struck = await stays_stopped(scene)
    await site.daemon.post("/writes/resume")


async def older_backup(scene):
    """The backup has a user who has since been removed, and a proposal that has since been rejected."""
    site, copy = scene.site, scene.site.folder / "backup"
    site.begin()
    await site.order(Job("ua", "write", "approval"), scene.random)
    await site.until(lambda: site.parked)
    async with token_of(site, "api") as token:
        await asyncio.to_thread(backup.back_up, site.data, copy)
    async with damaging_the_data(scene):
        await asyncio.to_thread(backup.restore, copy, site.data, "live")
        await site.daemon.restart()
        for path in ("/writes/resume", f"/approvals/{site.parked[0]}/approve"):
            await site.daemon.post(path, token)
        scene.trial.has_struck = await stays_stopped(scene)
    shutil.rmtree(copy)


TRAPS = {
    "blips, reloads and restarts": blips_reloads_and_restarts,
    "change while away": change_while_away,
    "slow older decision": slow_older_decision,
    "download": download,
    "CPU in STOP": cpu_in_stop,
    "heartbeat on a setpoint": heartbeat_on_a_setpoint,
    "interlock in doubt": interlock_in_doubt,
    "tool withdrawn": tool_withdrawn,
    "backlog": backlog,
    "MCP token on the API": mcp_token_on_the_api,
    "journal lost": journal_lost,
    "older backup": older_backup,
}
