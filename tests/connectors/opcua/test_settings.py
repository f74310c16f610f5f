import subprocess
import sys

import pytest
from pydantic import ValidationError

from connectors.opcua.address import BrowsePath, parse_address
from connectors.opcua.settings import OpcUaConnection, OpcUaTag


@pytest.mark.parametrize(
    "text",
    [
        "i=2258",
        "ns=2;i=7",
        "/Line 1/In&/Out && Co/a;b=c",
        'nsu=http://www.siemens.com/simatic-s7-opcua;s="DB 1"."a;b=c"',
        "nsu=urn:a%3Bb;b=AP8=",
        "ns=1;g=72962b91-fa75-4ae6-8d28-b404dc7daf63",
    ],
)
def test_an_address_keeps_its_spelling(text):
    assert str(parse_address(text)) == text


@pytest.mark.parametrize(
    "address",
    [
        "Temp",
        "",
        "ns=2",
        "ns=x;s=a",
        "ns=70000;i=1",
        "i=-1",
        "i=4294967296",
        "g=1",
        "b=!",
        "/",
        "/a//b",
        "/a/",
        "/a&b",
    ],
)
def test_a_wrong_address_shows_the_form(address):
    with pytest.raises(ValidationError, match="write it like"):
        OpcUaTag(connection="plc", address=address)


def test_a_path_is_split_where_it_is_not_escaped():
    assert parse_address("/a&&/b&/c") == BrowsePath(("a&", "b/c"))


def test_the_default_is_secure_and_the_port_is_spelt_out():
    connection = OpcUaConnection(type="opcua", url="opc.tcp://plc/path")
    assert (connection.security, connection.url) == ("sign-and-encrypt", "opc.tcp://plc:4840/path")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"url": "http://plc"}, "opc.tcp://HOST:PORT"),
        ({"url": "opc.tcp://me:hunter2@plc"}, "not written in the URL"),
        ({"username": "me"}, "go together"),
        ({"certificate": "a.der"}, "go together"),
        (
            {"username": "me", "password": {"env": "X"}, "userCertificate": "a", "userPrivateKey": "b"},
            "not both",
        ),
    ],
)
def test_wrong_connections(settings, complaint):
    with pytest.raises(ValidationError, match=complaint) as caught:
        OpcUaConnection.model_validate({"type": "opcua", "url": "opc.tcp://plc"} | settings)
    assert "hunter2" not in str(caught.value)


def test_events_are_neither_written_nor_guarded_on():
    events, plain = (OpcUaTag(connection="plc", address="i=2253", events=each) for each in (True, False))
    assert events.write_objection() and events.guard_objection()
    assert plain.write_objection() is plain.guard_objection() is None


def test_the_settings_do_not_import_the_library():
    code = "import sys, connectors.opcua.settings; sys.exit('asyncua' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
