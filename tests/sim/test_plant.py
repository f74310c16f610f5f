import aiomqtt
import pytest

from gateway.sim.plant import running_plant
from support.programs import free_port
from support.waiting import eventually


async def test_it_outlasts_a_restart_of_a_given_broker_and_passes_on_the_callers_error(broker):
    with pytest.raises(KeyError):
        async with running_plant(plc_port=free_port(), broker_url=broker.url, speed=500, rate=50) as plant:
            plant.inject("wet-dough")
            await eventually(lambda: plant.program.oven.moisture > 3.8)
            broker.stop()
            broker.start()
            async with aiomqtt.Client("127.0.0.1", broker.port) as client:
                await client.subscribe("lab/moisture")
                assert float((await anext(client.messages)).payload) > 3.5
            plant.clear()
            await eventually(lambda: plant.program.oven.moisture < 3.2)
            raise KeyError
