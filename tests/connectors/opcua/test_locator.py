from connectors.contract import Location


async def test_every_spelling_of_a_node_has_the_location_of_its_target(gateway, plc):
    tags = {"Setpoint": {}, "ByIndex": {"address": "ns=2;s=Setpoint"}}
    url = f"opc.tcp://localhost:{plc.port}"
    connector = gateway.open(url, tags)
    assert connector.locator.locate("Setpoint") is None

    async with gateway.running(connector):
        target = await connector.commands.target("ByIndex")

    location = Location(target.endpoint, f"127.0.0.1:{plc.port}", target.address)
    assert [connector.locator.locate(name) for name in tags] == [location, location]
    assert connector.locator.locate("Unheard") is None


async def test_a_bit_is_a_part_of_its_word(gateway, plc):
    tags = {name: {"address": "nsu=urn:oven;s=Setpoint", "bit": bit} for name, bit in (("A", 0), ("B", 3))}
    async with gateway.connected(plc.url, tags | {"Setpoint": {}}) as link:
        a, b, word = map(link.locator.locate, ("A", "B", "Setpoint"))

    assert a.address == b.address == word.address
    assert (a.part, b.part, word.part) == (("bit 0",), ("bit 3",), ())
