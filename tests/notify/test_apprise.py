"""The real Apprise, against a web server of the test's own."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import apprise
import pytest
import requests
from pydantic import ValidationError

from connectors.contract import ConnectorError
from gateway.notify.apprise_sender import send_through_apprise
from gateway.notify.notice import Notice, card_link
from gateway.notify.notifier import Notifier
from gateway.notify.settings import AppriseChannel, NotificationSettings
from gateway.store.store import open_store
from support.background import in_background
from support.hand_clock import HandClock
from support.waiting import eventually

NOTICE = Notice("n", "message", "", "title", "text")
CHANNEL = {"type": "apprise", "url": {"env": "HOOK"}}


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["content-length"])), self.server.status
        if status == 200:
            self.server.received.append((self.path, json.loads(body)))
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.status, server.received = 200, []
        server.address = f"127.0.0.1:{server.server_port}"
        monkeypatch.setenv("HOOK", f"json://{server.address}/s3cret?format=html")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


async def test_a_notice_outlasts_an_outage_and_a_restart_and_stays_text(tmp_path, hook, monkeypatch):
    # Were this proxy used, the server would be asked for a whole URL in place of a path.
    monkeypatch.setenv("http_proxy", f"http://{hook.address}")
    monkeypatch.setenv("no_proxy", "")
    settings = NotificationSettings.model_validate({"channels": {"chat": CHANNEL}})
    hook.status = 503
    async with open_store(tmp_path, HandClock()) as store:
        notifier = Notifier(store)
        notifier.configure(settings, {}, "https://gate.example")
        async with in_background(notifier.run()):
            notifier.post("approval", "Oven", "<script>x</script> @everyone", link=card_link("w-1"))
            problem = await eventually(lambda: notifier.status()["channels"]["chat"]["problem"])
    assert "503" in problem
    hook.status = 200
    async with open_store(tmp_path, HandClock()) as store:
        notifier = Notifier(store)
        notifier.configure(settings, {}, "https://gate.example")
        async with in_background(notifier.run()):
            await eventually(lambda: notifier.status()["channels"]["chat"] == {"sent": 1, "problem": None})
    [(path, sent)] = hook.received
    assert (path, sent["title"]) == ("/s3cret", "Oven")
    assert sent["message"].startswith("https://gate.example/#/approvals/w-1")
    assert "&lt;" in sent["message"]
    assert "<script" not in sent["message"]
    assert "@everyone" not in sent["message"]


async def test_a_failed_attempt_is_made_again_through_the_configured_proxy(tmp_path, hook, monkeypatch):
    channel = CHANNEL | {"retryAfter": "10ms", "proxy": {"env": "PLANT_PROXY"}}
    monkeypatch.delenv("PLANT_PROXY", raising=False)
    async with open_store(tmp_path, HandClock()) as store:
        notifier = Notifier(store)
        notifier.configure(NotificationSettings.model_validate({"channels": {"chat": channel}}), {}, None)
        async with in_background(notifier.run()):
            notifier.post("budget", "Spent", "")
            assert "PLANT_PROXY" in await eventually(lambda: notifier.status()["channels"]["chat"]["problem"])
            monkeypatch.setenv("PLANT_PROXY", f"http://{hook.address}")
            [(path, _)] = await eventually(lambda: hook.received)
    assert path == f"http://{hook.address}/s3cret"


async def test_what_is_too_long_for_a_service_is_sent_in_parts(hook, monkeypatch):
    monkeypatch.setenv("HOOK", f"mmost://{hook.address}/token")  # Mattermost takes 4,000 characters
    notice = Notice("n", "message", "", "title", "x" * 4_000, link="https://gate.example/")
    await send_through_apprise(AppriseChannel.model_validate(CHANNEL), notice)
    texts = [sent["text"] for _, sent in hook.received]
    assert max(map(len, texts)) <= 4_000 < "".join(texts).count("x")


async def test_an_attempt_is_cut_off_at_its_timeout(hook):
    with pytest.raises(ConnectorError, match="did not answer within"):
        await send_through_apprise(AppriseChannel.model_validate(CHANNEL | {"timeout": "1ms"}), NOTICE)


async def test_a_wrong_url_is_reported_without_being_shown(monkeypatch):
    monkeypatch.setenv("HOOK", "hunter2")
    with pytest.raises(ConnectorError, match="cannot use this channel's url") as raised:
        await send_through_apprise(AppriseChannel.model_validate(CHANNEL), NOTICE)
    assert "hunter2" not in str(raised.value)


async def test_no_part_of_the_url_is_quoted_in_an_error(hook, monkeypatch):
    monkeypatch.setenv("HOOK", f"json://{hook.address}/?method=XOXB-12/%C3%89")
    with pytest.raises(ConnectorError, match=r"specified \(…-…/…\) is invalid"):
        await send_through_apprise(AppriseChannel.model_validate(CHANNEL), NOTICE)


def test_a_missing_extra_is_a_config_error(monkeypatch):
    monkeypatch.setattr("connectors.extras.find_spec", lambda _: None)
    with pytest.raises(ValidationError, match=r'pip install "\.\[notify\]"'):
        AppriseChannel.model_validate(CHANNEL)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from the modules that Apprise imports
def test_the_manuals_teams_url_is_the_one_that_apprise_posts_to(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/notifications.md").read_text(encoding="utf-8")
    url = re.search(r"^\| Teams \|.*?`(https://.*?)`", page, re.MULTILINE)[1]
    posted = []

    def note_instead_of_sending(_, request, **__):
        posted.append(request.url)
        raise requests.ConnectionError

    monkeypatch.setattr(requests.Session, "send", note_instead_of_sending)
    apprise.Apprise(url).notify("text")
    assert {each.lower() for each in posted} == {url.lower()}
    assert "/powerautomate/automations/direct/" in url
