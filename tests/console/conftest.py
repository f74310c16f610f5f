"""One browser, one PLC and one daemon serve every test here. `desk` clears up after each."""

import shutil
from contextlib import AsyncExitStack
from pathlib import Path

import pytest_asyncio

from gateway.api.users import Users
from gateway.core.identity import OWNER, Identity
from gateway.sim.profiles import Profile
from support.api import PASSWORD, log_in, over_tcp
from support.browser import chromium, window
from support.gateway import running, start
from support.oven_line import propose
from support.plc import running_plc
from support.waiting import eventually

USERS = {
    "first": ["Engineer"],
    "second": ["Engineer"],
    "outsider": ["Other Engineer"],
    "operator": ["Operator"],
    "lead": ["Engineer", "Shift Lead", "Operator"],
}
AT_REST = {"Temp": 180.0, "Setpoint": 180.0, "Auto": True}
ADDED = {"Mode": "bake", "Reset": False, "Dose": 2.0, "Speed": 30.0, "Total": 1234570.12, "Flow": 0.0}
ADDED["Zones"] = [170.0, 180.0, 190.0]


class Desk:
    def __init__(self, browser, gateway, plc, cookies):
        self.browser, self.gateway, self.plc, self.cookies = browser, gateway, plc, cookies
        self.second = Identity.holding("second", ["Engineer"], gateway.config.roles)
        self.windows = AsyncExitStack()

    async def open(self, at="", user="first", **options):
        page = await self.windows.enter_async_context(window(self.browser, self.gateway, **options))
        if user:
            await page.context.add_cookies(self.cookies[user])
        await page.goto(f"#/{at}")
        return page

    async def phone(self, at="", user="first"):
        return await self.open(at, user, width=390, height=740, has_touch=True, is_mobile=True)

    async def propose(self, function, value=None, **variables):
        return await propose(self.gateway, function, value, **variables)

    async def ask(self, batch=41):
        """The review that a new run waits for."""
        run = await start(self.gateway, "ask", batch=batch)
        return (await eventually(lambda: self.gateway.reviews.of_run(run)))[0]

    async def state_of(self, id):
        return (await self.gateway.writes.get(id)).state

    async def has_good_tags(self):
        await eventually(lambda: all(sample.quality == "good" for sample in self.gateway.tags))

    async def clear_up(self):
        await self.windows.aclose()
        writes, reviews = self.gateway.writes, self.gateway.reviews
        await writes.resume(OWNER)
        await writes.void_pending("the test is over")
        for write in await writes.awaiting(OWNER):
            await writes.settle(write.id, OWNER)
        for review in await reviews.awaiting(OWNER):
            await reviews.decide(review.id, OWNER, False)
        self.plc.profile = Profile()
        for name, value in (AT_REST | ADDED).items():
            await self.plc.set(name, value)
        self.plc.writes.clear()
        await self.has_good_tags()


@pytest_asyncio.fixture(scope="package", loop_scope="package")
async def browser():
    """Chromium's headless shell, if it is installed, opens a page for a third of what the browser needs."""
    async with chromium(shutil.which("chromium-headless-shell")) as launched:
        yield launched


@pytest_asyncio.fixture(scope="package", loop_scope="package")
async def shared_desk(browser, tmp_path_factory):
    config = Path(__file__).with_name("plant.yaml").read_text(encoding="utf-8")
    async with running_plc() as plc:
        for name, value in ADDED.items():
            await plc.add(name, value)
        async with running(tmp_path_factory.mktemp("console"), config.replace("@URL@", plc.url)) as gateway:
            cookies = {name: await _signed_in(gateway, name, roles) for name, roles in USERS.items()}
            desk = Desk(browser, gateway, plc, cookies)
            await desk.has_good_tags()
            yield desk


@pytest_asyncio.fixture(loop_scope="package")
async def desk(shared_desk):
    yield shared_desk
    await shared_desk.clear_up()


async def _signed_in(gateway, name, roles):
    await Users(gateway.store).add(name, PASSWORD, roles)
    async with over_tcp(gateway) as client:
        await log_in(client, name)
        url = str(client.base_url)
        return [{"name": key, "value": value, "url": url} for key, value in client.cookies.items()]
