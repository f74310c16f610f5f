"""Debian's Firefox, headless and kept off the network, driven by WebDriver BiDi."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager

from websockets.asyncio.client import connect

from support.programs import need
from support.waiting import eventually

ENTER = "\ue007"
_OFFLINE = {
    "network.dns.disabled": True,  # the tests use 127.0.0.1, and nothing else can be found
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}


class Tab:
    def __init__(self, socket):
        self._socket, self._ids, self._context = socket, itertools.count(1), None

    async def _ask(self, method, **params):
        id = next(self._ids)
        await self._socket.send(json.dumps({"id": id, "method": method, "params": params}))
        while (reply := json.loads(await self._socket.recv())).get("id") != id:
            pass
        assert reply["type"] == "success", reply
        return reply["result"]

    async def begin(self, locale):
        await self._ask("session.new", capabilities={})
        self._context = (await self._ask("browsingContext.create", type="tab"))["context"]
        await self._ask("emulation.setLocaleOverride", locale=locale, contexts=[self._context])

    async def goto(self, url):
        await self._ask("browsingContext.navigate", context=self._context, url=url, wait="complete")

    async def _evaluate(self, expression):
        target = {"context": self._context}
        reply = await self._ask("script.evaluate", expression=expression, target=target, awaitPromise=True)
        assert reply["type"] == "success", reply
        return reply["result"]

    async def value_of(self, expression):
        return (await self._evaluate(expression)).get("value")

    async def shows(self, words, within="body"):
        text = f"document.querySelector({within!r})?.innerText.replaceAll('\\u00a0', ' ') ?? ''"

        async def is_shown():
            return words in await self.value_of(text)

        await eventually(is_shown)

    async def click(self, selector):
        async def found():
            return (await self._evaluate(f"document.querySelector({selector!r})")).get("sharedId")

        origin = {"type": "element", "element": {"sharedId": await eventually(found)}}
        await self._evaluate(f"document.querySelector({selector!r}).scrollIntoView({{block: 'nearest'}})")
        press = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        await self._perform("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *press])

    async def type(self, text):
        await self._perform(
            "key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")]
        )

    async def _perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        await self._ask("input.performActions", context=self._context, actions=[source])


@asynccontextmanager
async def firefox(folder, locale):
    """Yields a tab. `folder` becomes its profile and its home."""
    preferences = _OFFLINE | {"intl.accept_languages": locale}
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
    (folder / "user.js").write_text("".join(lines))
    process = await asyncio.create_subprocess_exec(
        *(need("firefox-esr"), "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port=0"),
        env={"HOME": str(folder), "PATH": "/usr/bin:/bin", "MOZ_CRASHREPORTER_DISABLE": "1"},
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        announced = folder / "WebDriverBiDiServer.json"
        server = json.loads(
            await eventually(lambda: announced.exists() and announced.read_text(), timeout=60)
        )
        async with connect(f"ws://127.0.0.1:{server['ws_port']}/session", proxy=None) as socket:
            tab = Tab(socket)
            await tab.begin(locale)
            yield tab
    finally:
        process.terminate()
        await process.wait()
