import asyncio
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gateway.cli.main import app
from support.gateway import running, write_config
from support.model import KEY_VARIABLE, MODEL, accounts_yaml, answer, scripted
from support.plc import running_plc
from support.programs import free_port

pytestmark = pytest.mark.usefixtures("own_logging")


def plantgate(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def findings(result):
    groups = json.loads(result.stdout)["findings"].values()
    return [(each["subject"], each["ok"], each["text"]) for group in groups for each in group]


def test_expand_prints_a_config_that_is_valid_whatever_the_terminal_takes(tmp_path):
    skid = Path(__file__).parents[2] / "configs/dosing-skid.yaml"
    (tmp_path / "skid.yaml").write_text(skid.read_text("utf-8").replace("bar", "°C"), "utf-8")
    expanded = CliRunner(charset="ascii").invoke(
        app, ["check", "--expand", "-c", str(tmp_path / "skid.yaml")]
    )
    (tmp_path / "flat.yaml").write_bytes(expanded.stdout_bytes)
    assert "${" not in (
        text := expanded.stdout_bytes.decode()
    ) and "s=Pump6.Pressure, unit: °C" in text.replace("'", "")
    checked = plantgate("check", "-c", tmp_path / "flat.yaml").stdout
    assert "valid: 6 assets, 2 connections, 36 tags, 7 pipelines" in checked


def test_errors_exit_2_as_text_and_as_json(tmp_path):
    path = tmp_path / "plantgate.yaml"
    path.write_text('version: 1\n"\\e[2Jhttp": {}\nretention: {runs: 3}\n')
    text = plantgate("check", "-c", path)
    assert (text.exit_code, text.stdout) == (2, "")
    assert f"{path}:3: retention.runs: " in text.stderr
    assert text.stderr.endswith("2 errors.\n")
    assert "\x1b" not in text.stderr
    result = plantgate("check", "-c", path, "--json", "--connect")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"]) == (2, False)
    assert [(error["file"], error["line"]) for error in report["errors"]] == [(str(path), 2), (str(path), 3)]


def test_warnings_pass_and_nothing_is_left_behind(request, tmp_path):
    path = tmp_path / "plantgate.yaml"
    path.write_bytes((request.config.rootpath / "tests/config/example.yaml").read_bytes())
    result = plantgate("check", "-c", path)
    assert result.exit_code == 0
    assert "ANTHROPIC_API_KEY is empty or not set" in result.stdout
    assert "oven-drift  900" in result.stdout
    assert (
        json.loads(plantgate("check", "-c", path, "--json").stdout)["modelCalls"]["ask"]["perMessage"] == 15
    )
    assert list(tmp_path.iterdir()) == [path]


async def test_connect_passes_the_starter_config_and_names_a_wrong_address(tmp_path):
    path = tmp_path / "plantgate.yaml"
    plantgate("init", "-c", path)
    async with running_plc() as plc:
        starter = path.read_text(encoding="utf-8").replace(":4840", f":{plc.port}")
        path.write_text(starter, encoding="utf-8")
        good = await asyncio.to_thread(plantgate, "check", "--connect", "-c", path)
        path.write_text(starter.replace("s=Temp", "s=Tmp"), encoding="utf-8")
        bad = await asyncio.to_thread(plantgate, "check", "--connect", "--json", "-c", path)
        assert not plc.writes
    assert good.exit_code == 0
    assert "ok    oven.setpoint: can be written" in good.stdout
    assert "connections.plc" in good.stdout.splitlines()
    assert bad.exit_code == 1
    assert [subject for subject, ok, _ in findings(bad) if not ok] == ["oven.temp"]


async def test_connect_neither_disturbs_a_daemon_nor_asks_a_model(tmp_path, broker):
    with scripted(answer(answer="unasked")) as model:
        text = (
            f'connections: {{b: {{type: mqtt, url: "{broker.url}", clientId: cell}}}}\n{accounts_yaml(model)}'
        )
        async with running(tmp_path, text) as gateway:
            result = await asyncio.to_thread(plantgate, "check", "--connect", "-c", gateway.config.path)
            assert gateway.status()["ready"]
            assert "already connected" not in broker.log.read_text()
        assert (result.exit_code, model.requests) == (0, [])
    assert "accepts the key" in result.stdout


@pytest.fixture
def counter_url():
    with scripted(answer(answer="unasked")) as model:
        model.models = [MODEL]
        yield model.url


def test_connect_says_what_is_wrong_with_each_account_and_link(tmp_path, counter_url):
    (tmp_path / "wrong").write_text("hunter2")
    text = f"""
        connections:
          down: {{type: mqtt, url: "mqtt://127.0.0.1:{free_port()}"}}
        accounts:
          good: {{baseUrl: "{counter_url}", apiKey: {{env: {KEY_VARIABLE}}}, models: [{MODEL}, absent]}}
          wrong: {{baseUrl: "{counter_url}", apiKey: {{file: wrong}}, models: [{MODEL}]}}
          unset: {{baseUrl: "{counter_url}", apiKey: {{file: unset}}, models: [{MODEL}]}}
          down: {{baseUrl: "http://127.0.0.1:{free_port()}", models: [{MODEL}]}}
        """
    result = plantgate("check", "--connect", "--json", "-c", write_config(tmp_path, text))
    link, good, absent, wrong, unset, down = findings(result)
    assert (result.exit_code, link[1], good[1]) == (1, False, True)
    for (_, ok, said), cause in [
        (absent, "404"),
        (wrong, "apiKey"),
        (unset, "no usable key"),
        (down, "baseUrl"),
    ]:
        assert (ok, cause in said) == (False, True)
    assert "hunter2" not in result.stdout
