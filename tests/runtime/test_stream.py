"""The stream lane, from a real broker to a real broker."""

import pytest

from gateway.core.failure import Failure
from gateway.runtime.reloading import reload
from support.gateway import running, start, write_config
from support.listener import listening
from support.proxy import Proxy
from support.waiting import eventually


def config(port, nodes, trigger="{type: sample, tags: [field]}", tags="", connection=""):
    return f"""
    connections:
      broker: {{type: mqtt, url: "mqtt://127.0.0.1:{port}", forwardTopics: ["out/#"], {connection}}}
    tags:
      field: {{connection: broker, address: "plant/#"}}
      {tags}
    pipelines:
      p:
        trigger: {trigger}
        nodes: {nodes}
    """


def forward(payload='"{{ trigger.value }}"', topic="out/x", more=""):
    return f'{{type: forward, connection: broker, topic: "{topic}", payload: {payload}, {more}}}'


def node(gateway, name):
    [pipeline] = gateway.pipelines()
    return pipeline["trigger"] if name == "trigger" else pipeline["nodes"][name]


@pytest.fixture
async def plant(broker):
    async with listening(broker.port, "out/#") as listener:
        yield listener


async def test_condition_set_and_throttle_route_and_count(tmp_path, broker, plant):
    nodes = f"""
          hot: {{type: condition, if: "trigger.value > 10", next: {{true: calm, false: low}}, onError: oops}}
          calm: {{type: throttle, interval: 1h, by: trigger.tag, next: shape}}
          shape: {{type: set, values: {{x2: "{{{{ trigger.value * 2 }}}}"}}, variables: {{v: 1}}, next: high}}
          high: {forward('["{{ shape.x2 }}", "{{ $vars.v }}"]', "out/high")}
          low: {forward(topic="out/low")}
          oops: {forward('"{{ hot.error }}"', "out/oops")}"""
    async with running(tmp_path, config(broker.port, nodes)) as gateway:
        for topic, value in [("a", 11), ("a", 12), ("b", 13), ("a", 2), ("a", "text")]:
            await plant.publish(f"plant/{topic}", value)
        [error] = await eventually(lambda: plant.payloads("out/oops"))
        assert error["code"] == "EXPRESSION_ERROR"
        assert (plant.payloads("out/high"), plant.payloads("out/low")) == ([[22, 1], [26, 1]], [2])
        assert (node(gateway, "trigger")["in"], node(gateway, "hot")["out"]) == (5, 4)
        assert node(gateway, "calm")["dropped"] == {"throttled": 1}
    async with running(tmp_path, config(broker.port, nodes)) as gateway:
        await plant.publish("plant/a", 14)
        await eventually(lambda: node(gateway, "calm")["dropped"] == {"throttled": 1})


async def test_the_first_messages_of_a_session_are_forwarded_at_qos_0(tmp_path, broker, plant):
    config_text = config(broker.port, f"{{out: {forward(more='qos: 0')}}}")
    await plant.publish("plant/a", 1, retain=True)
    async with running(tmp_path, config_text):
        await eventually(lambda: plant.payloads() == [1])
    await plant.publish("plant/b", 2)  # it waits at the broker, and comes right behind the CONNACK
    async with running(tmp_path, config_text):
        await eventually(lambda: 2 in plant.payloads())


async def test_plant_text_cannot_steer_a_forward_out_of_its_topics(tmp_path, broker, plant):
    nodes = f"{{out: {forward('1', 'out/{{ trigger.value }}')}}}"
    async with running(tmp_path, config(broker.port, nodes)) as gateway:
        for text in ("#", "a/+", "fine"):
            await plant.publish("plant/a", text)
        await eventually(lambda: plant.heard)
        assert plant.heard == [("out/fine", b"1")]
        assert node(gateway, "out")["dropped"] == {"TOPIC_REFUSED": 2}


async def test_all_fields_of_a_payload_change_before_any_trigger_runs(tmp_path, broker, plant):
    tags = "m: {connection: broker, address: meter, fields: {a: {path: a}, b: {path: b}}}"
    nodes = "{out: " + forward("""'{{ [trigger.value, $tags["m.b"].value] }}'""") + "}"
    async with running(tmp_path, config(broker.port, nodes, "{type: sample, tags: m.a}", tags)):
        for value in (1, 2):
            await plant.publish("meter", {"a": value, "b": value})
        await eventually(lambda: plant.payloads() == [[1, 1], [2, 2]])


async def test_a_tag_turns_bad_past_its_max_age_every_time(tmp_path, broker, plant):
    tags = "t: {connection: broker, address: t, maxAge: 50ms}"
    nodes = "{out: " + forward('["{{ trigger.quality }}", "{{ trigger.value }}"]') + "}"
    async with running(tmp_path, config(broker.port, nodes, "{type: onChange, tags: t}", tags)):
        for turn in (1, 2):
            await plant.publish("t", 5)
            await eventually(lambda turn=turn: plant.payloads() == [["good", 5], ["bad", None]] * turn)


async def test_it_starts_without_its_broker_and_tags_are_bad_while_the_link_is_down(tmp_path, broker):
    broker.stop()
    async with running(tmp_path, config(broker.port, f"{{out: {forward()}}}"), subscribed=False) as gateway:
        await eventually(lambda: gateway.status()["connections"]["broker"]["state"] == "down")
        broker.start()
        await eventually(lambda: gateway.status()["ready"])
        async with listening(broker.port) as plant:
            await plant.publish("plant/a", 5)
        await eventually(lambda: gateway.tags.get("plant/a"))
        broker.stop()
        await eventually(lambda: gateway.tags.get("plant/a").quality == "bad")
        assert gateway.tags.get("plant/a").value is None


def relay(broker, proxy, more=""):
    """Reads the broker directly, and forwards to it by a link that the test can cut."""
    return f"""
    connections:
      cell: {{type: mqtt, url: "{broker.url}"}}
      broker: {{type: mqtt, url: "mqtt://127.0.0.1:{proxy.port}", forwardTopics: ["out/#"], {more}}}
    tags: {{field: {{connection: cell, address: "plant/#"}}}}
    pipelines: {{p: {{trigger: {{type: sample, tags: field}}, nodes: {{out: {forward()}}}}}}}
    """


async def test_forwards_keep_their_order_through_an_outage_and_a_restart(tmp_path, broker, plant):
    proxy = Proxy(broker.port)
    for values in (range(30), range(30, 60)):
        async with running(tmp_path, relay(broker, proxy), subscribed=False) as gateway:
            await eventually(lambda: gateway.connections.links["cell"].is_up)
            for value in values:
                await plant.publish("plant/a", value)
            await eventually(lambda: node(gateway, "out")["in"] == 30)
    async with proxy, running(tmp_path, relay(broker, proxy)) as gateway:
        await plant.publish("plant/a", 60)
        await eventually(lambda: 60 in plant.payloads())
        assert plant.payloads() == list(range(61))

        async def rows_are_gone():
            return not await gateway.store.state.all("SELECT 1 FROM outbox")

        await eventually(rows_are_gone)


async def test_a_waiting_forward_is_held_to_the_topics_of_a_later_config(tmp_path, broker, plant):
    proxy = Proxy(broker.port)
    async with running(tmp_path, relay(broker, proxy), subscribed=False) as gateway:
        await eventually(lambda: gateway.connections.links["cell"].is_up)
        await plant.publish("plant/a", 1)
        await eventually(lambda: node(gateway, "out")["in"])
        write_config(tmp_path, relay(broker, proxy).replace("out/#", "out/y").replace("out/x", "out/y"))
        await reload(gateway)
        async with proxy:
            await plant.publish("plant/a", 2)
            await eventually(lambda: plant.heard == [("out/y", b"2")])
            assert gateway.status()["connections"]["broker"]["dropped"] == {"topic no longer allowed": 1}


async def test_a_full_backlog_sheds_its_oldest_and_counts_them(tmp_path, broker, plant):
    proxy = Proxy(broker.port)
    async with running(tmp_path, relay(broker, proxy, "forwardLimitMb: 2"), subscribed=False) as gateway:
        await eventually(lambda: gateway.connections.links["cell"].is_up)
        for value in range(100):
            await plant.publish("plant/a", [value, "x" * 50_000])
        await eventually(lambda: node(gateway, "out")["in"] == 100)
        async with proxy:
            await eventually(lambda: plant.heard and plant.payloads()[-1][0] == 99)
            shed = gateway.status()["connections"]["broker"]["dropped"]["backlog full"]
            assert 40 <= shed < 100  # 2 MB are kept, and up to 1 MB more that is not yet a row
            assert [value for value, _ in plant.payloads()] == list(range(shed, 100))


def buffered(port, count, more=""):
    summary = forward("""'{{ window.tags["plant/a"].count }}'""")
    return (
        config(
            port, f"{{window: {{type: buffer, window: 1h, maxCount: {count}, next: out}}, out: {summary}}}"
        )
        + more
    )


async def test_an_open_buffer_survives_a_restart_and_a_reload(tmp_path, broker, plant):
    async def send_one(gateway, seen):
        await plant.publish("plant/a", 1)
        await eventually(lambda: gateway.status()["samples"] == seen)

    async with running(tmp_path, buffered(broker.port, 9)) as gateway:
        await send_one(gateway, 1)
        with pytest.raises(Failure, match="only its trigger starts it"):
            await start(gateway, "p")
    async with running(tmp_path, buffered(broker.port, 9)) as gateway:
        await send_one(gateway, 1)
        write_config(tmp_path, buffered(broker.port, 3))
        await reload(gateway)
        await send_one(gateway, 2)
        await eventually(lambda: plant.payloads() == [3])


async def test_a_reload_keeps_what_is_unchanged_and_an_invalid_one_changes_nothing(tmp_path, broker, plant):
    first = config(broker.port, f"{{out: {forward()}}}", "{type: onChange, tags: field}")
    second = (
        first + f"  q: {{trigger: {{type: sample, tags: field}}, nodes: {{out: {forward(topic='out/q')}}}}}\n"
    )
    async with running(tmp_path, first) as gateway:
        await plant.publish("plant/a", 1)
        await eventually(lambda: plant.heard)
        since = gateway.status()["connections"]["broker"]["since"]
        write_config(tmp_path, second)
        await reload(gateway)
        assert gateway.status()["problems"] == {}
        write_config(tmp_path, second.replace("onChange", "onChang"))
        await reload(gateway)
        assert "onChang" in gateway.status()["problems"]["reload"]
        for value in (1, 2):
            await plant.publish("plant/a", value)
        await eventually(lambda: plant.payloads("out/q") == [1, 2])
        assert plant.payloads("out/x") == [1, 2]
        assert gateway.status()["connections"]["broker"]["since"] == since


async def test_a_reload_that_changes_a_connection_connects_anew(tmp_path, broker, plant):
    before = config(broker.port, f"{{out: {forward()}}}")
    async with running(tmp_path, before) as gateway:
        write_config(tmp_path, before.replace("plant/#", "hall/#"))
        await reload(gateway)
        await eventually(lambda: gateway.status()["ready"])
        await plant.publish("plant/a", 1)
        await plant.publish("hall/a", 2)
        await eventually(lambda: plant.payloads() == [2])
