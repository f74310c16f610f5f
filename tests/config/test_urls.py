"""A connection's url from the environment or a file, so that one config serves many boxes."""

import asyncio

import pytest

from gateway.config.check_report import check_file
from gateway.config.load import load
from gateway.config.probe import probe
from gateway.config.problems import ConfigError
from gateway.core.identity import OWNER
from gateway.runtime.reloading import load_to_run
from support.gateway import running, start
from support.plc import running_plc
from support.waiting import eventually

BOX = """
connections:
  plc: {type: opcua, url: {env: PLC_URL}, security: none}
  broker: {type: mqtt, url: {file: broker.txt}, tls: {}}
tags:
  setpoint: {connection: plc, address: "nsu=urn:oven;s=Setpoint"}
"""


def test_it_is_read_on_every_protocol(folder, monkeypatch):
    monkeypatch.setenv("PLC_URL", "opc.tcp://10.0.0.7")
    folder.write("broker.txt", "mqtts://10.0.0.8 \r\n")
    endpoints = [each.endpoint for each in load_to_run(folder.write("box.yaml", BOX)).connections.values()]
    assert endpoints == ["opc.tcp://10.0.0.7:4840", "mqtts://10.0.0.8:8883"]


def test_without_it_a_config_loads_and_checks_but_nothing_connects(folder, monkeypatch):
    monkeypatch.delenv("PLC_URL", raising=False)
    path = folder.write("box.yaml", BOX)
    unset = "the environment variable PLC_URL is empty or not set"
    warnings = check_file(path).warnings
    assert [warning.place.line for warning in warnings] == [2, 3] and unset in warnings[0].message
    with pytest.raises(ConfigError, match=f"connections.plc.url: {unset}"):
        load_to_run(path)
    [finding] = asyncio.run(probe(load(path), []))["connections.plc"]
    assert (finding.ok, finding.text) == (False, f"the url of plc is not known here: {unset}")


def test_a_wrong_one_is_told_by_where_it_is_and_never_shown(folder, monkeypatch):
    monkeypatch.setenv("PLC_URL", "opc.tcp://me:hunter2@10.0.0.7")
    [error] = folder.errors(path=folder.write("box.yaml", BOX))
    assert error.startswith("box.yaml:2 connections.plc.url: in PLC_URL: a login") and "hunter2" not in error
    [error] = folder.errors(path=folder.write("box.yaml", BOX.replace("env:", "evn:")))
    assert error.endswith("give the URL itself, {env: NAME} or {file: PATH}")


async def test_an_approval_does_not_follow_the_variable_to_another_plc(tmp_path, monkeypatch):
    config = BOX.replace("  broker:", "  # broker:") + (
        "functions: {heat: {type: write, tag: setpoint, limits: {min: 150, max: 220}}}\n"
        "roles: {oven: {execute: [heat]}}\n"
        "pipelines:\n"
        "  ask:\n"
        "    runAs: oven\n"
        "    trigger: {type: manual}\n"
        "    nodes: {heat: {type: tool, function: heat, inputs: {value: 190}, writeMode: approval}}\n"
    )
    async with running_plc() as first:
        monkeypatch.setenv("PLC_URL", first.url)
        async with running(tmp_path, config) as gateway:
            await start(gateway, "ask")
            [pending] = await eventually(lambda: gateway.writes.awaiting(OWNER))
        assert (pending.changes[0].endpoint, first.writes) == (first.url, [])
    async with running_plc() as second:
        monkeypatch.setenv("PLC_URL", second.url)
        async with running(tmp_path, config) as gateway:
            assert (await gateway.writes.approve(pending.id, OWNER)).state == "void"
        assert second.writes == []
