import time

import pytest
import typer
from typer.testing import CliRunner

from gateway.cli import scenarios
from gateway.cli.backtest import backtest


@pytest.fixture(autouse=True)
def machine_zone():
    """Sets this process's time zone, which starts as UTC."""
    with pytest.MonkeyPatch.context() as patch:

        def set_zone(name):
            patch.setenv("TZ", name)
            time.tzset()

        set_zone("UTC")
        yield set_zone
    time.tzset()


@pytest.fixture
def plantgate(tmp_path, monkeypatch, own_logging):
    """Runs a command in this process, in a folder that has the given config."""
    app = typer.Typer()
    app.command()(backtest)
    app.command()(scenarios.test)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PLANTGATE_CONFIG", raising=False)

    def invoke(config, *arguments):
        (tmp_path / "plantgate.yaml").write_text(config, encoding="utf-8")
        return CliRunner().invoke(app, list(arguments), catch_exceptions=False)

    return invoke
