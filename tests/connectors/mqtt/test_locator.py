from connectors.contract import Location

TAGS = {
    "whole": "p/a",
    "dotted": {"address": "p/a", "valuePath": "$.values.0"},
    "meter": {"address": "p/a", "fields": {"first": "values[0]"}},
    "family": "q/+",
    "meters": {"address": "m/+", "fields": {"kw": "p.total"}},
}


async def test_a_place_has_one_spelling_that_outlasts_the_link(broker, gateway, device, protocol):
    url = f"mqtt://localhost:{broker.port}"
    gate = gateway(broker, TAGS, url=url, protocol=protocol)
    assert gate.locator.locate("whole") is None
    await gate.start()
    sensor = await device(broker)
    await sensor.publish("q/1", "1")
    await sensor.publish("m/1.5", '{"p": {"total": 1}}')
    await gate.values("m/1.5.kw", 1)
    await gate.stop()
    server = f"127.0.0.1:{broker.port}"
    names = ["whole", "dotted", "meter.first", "q/1", "m/1.5.kw", "q/2", "family"]
    assert [gate.locator.locate(name) for name in names] == [
        Location(url, server, "p/a"),
        Location(url, server, "p/a", ("values", "0")),
        Location(url, server, "p/a", ("values", "0")),
        Location(url, server, "q/1"),
        Location(url, server, "m/1.5", ("p", "total")),
        None,
        None,
    ]
