import json

import aiomqtt
import pytest

from gateway.config.load import load
from gateway.config.problems import ConfigError
from gateway.core.identity import Identity
from support.gateway import finished, running, start, write_config
from support.waiting import eventually


def config(url, topic="alerts/bakers"):
    return f"""
    connections:
      broker: {{type: mqtt, url: "{url}", forwardTopics: ["alerts/#"]}}
    roles: {{Baker: {{}}, Fitter: {{}}}}
    notifications:
      channels:
        bakers: {{type: mqtt, connection: broker, topic: {topic}, roles: Baker, kinds: message}}
    pipelines:
      p:
        trigger: {{type: manual}}
        variables: {{say: {{}}}}
        nodes:
          tell: {{type: notify, roles: Baker, text: "Note: {{{{ $vars.say }}}}"}}
    """


async def test_a_run_does_not_wait_for_the_broker_and_the_text_arrives_after_a_restart(tmp_path, broker):
    broker.stop()
    async with running(tmp_path, config(broker.url), subscribed=False) as gateway:
        run = await finished(gateway, await start(gateway, "p", say="{{ 1 + 1 }}"))
        assert run.status == "succeeded"
        [notice] = await gateway.notifier.feed(Identity("a", frozenset({"Baker"})))
        assert (notice.title, notice.text) == ("p", "Note: {{ 1 + 1 }}")
        assert await gateway.notifier.feed(Identity("b", frozenset({"Fitter"}))) == []
    broker.start()
    async with aiomqtt.Client("127.0.0.1", broker.port) as listener:
        await listener.subscribe("alerts/#", qos=1)
        async with running(tmp_path, config(broker.url)) as gateway:
            sent = json.loads((await anext(listener.messages)).payload)
    assert (sent["id"], sent["text"]) == (notice.id, notice.text)
    assert sent["link"] == f"{gateway.config.http.console_url}/#/runs/{run.id}"


async def test_a_notice_is_on_the_disk_at_every_moment_while_the_broker_is_down(tmp_path, broker):
    """So a crash cannot lose it between the channel's queue and the connection's."""
    broker.stop()
    async with running(tmp_path, config(broker.url), subscribed=False) as gateway:
        await finished(gateway, await start(gateway, "p", say="it"))

        async def once_handed_on():
            return await gateway.store.state.one(
                "SELECT (SELECT count(*) FROM outbox) WHERE NOT EXISTS (SELECT 1 FROM unsent_notices)"
            )

        assert list(await eventually(once_handed_on)) == [1]


def test_a_channel_outside_forward_topics_does_not_load(tmp_path):
    with pytest.raises(ConfigError, match="forwardTopics"):
        load(write_config(tmp_path, config("mqtt://127.0.0.1", "oven/set")))
