"""`make interop`: the installed command against servers that take too long to install for `make test`."""

import pytest

from support.guarded_brokers import Aedes, RabbitMQ


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory):
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq")) as server:
        yield server


@pytest.fixture
def aedes():
    with Aedes() as server:
        yield server


@pytest.fixture(params=["rabbitmq", "aedes"])
def broker(request):
    return request.getfixturevalue(request.param)
