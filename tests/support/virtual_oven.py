"""The real gateway on a virtual clock, with a stand-in oven and a scripted stand-in for the model."""

from gateway.backtest.rehearsal import rehearsal
from gateway.backtest.scenarios.script import ScenarioModel
from gateway.backtest.scenarios.settings import ModelTurn
from gateway.backtest.stand_in_plant import StandInPlant
from gateway.backtest.tag_maker import TagMaker
from gateway.backtest.virtual_loop import VirtualLoop
from gateway.config.load import load
from gateway.core.identity import Identity
from gateway.core.spans import Span
from gateway.evidence.report.scoring import make_report
from support.gateway import start, write_config
from support.virtual_host import MIDNIGHT

CONFIG = """
connections:
  plc: {type: opcua, url: "opc.tcp://127.0.0.1:1", security: none}
tags:
  setpoint: {connection: plc, address: "nsu=urn:oven;s=Setpoint", unit: °C}
  zones: {connection: plc, address: "nsu=urn:oven;s=Zones"}
  zone2: {connection: plc, address: "nsu=urn:oven;s=Zones", valuePath: "[1]"}
  temp: {connection: plc, address: "nsu=urn:oven;s=Temp"}
  mode: {connection: plc, address: "nsu=urn:oven;s=Mode"}
  fan: {connection: plc, address: "nsu=urn:oven;s=Fan", unit: "%"}
accounts:
  a: {baseUrl: "http://127.0.0.1:1", models: [claude-haiku-4-5]}
functions:
  heat:
    type: write
    tag: setpoint
    limits: {min: 150, max: 220, maxStep: 20}
    approval: {expires: 10m, holdOff: 0s}
    operatorPause: 0s
    expect: {if: '$tags["temp"].value >= $value', within: 60s}
  set_zones: {type: write, tag: zones, limits: {min: 150, max: 220}, operatorPause: 0s}
  trim: {type: write, tag: zone2, limits: {min: 150, max: 220}, operatorPause: 0s, revertAfter: 20s}
  set_mode: {type: write, tag: mode, limits: {values: [0, 1, 2, 10]}, operatorPause: 0s}
  set_fan: {type: write, tag: fan, limits: {values: [0, 1, 2, 10]}, operatorPause: 0s}
roles:
  Auto: {execute: [heat, set_zones, trim, set_mode, set_fan]}
  Engineer: {permissions: ["agent_approval:decide"]}
pipelines:
  dry:
    runAs: Auto
    trigger: {type: manual}
    nodes:
      ai: {type: ai.agent, model: a/claude-haiku-4-5, systemPrompt: PROMPT, toolFunctionIDs: [heat],
           writeMode: MODE}
  direct:
    runAs: Auto
    trigger: {type: manual}
    variables: {to: {}}
    nodes:
      set: {type: tool, function: heat, inputs: {value: "{{ $vars.to }}"}, writeMode: allow}
  profile:
    runAs: Auto
    trigger: {type: manual}
    variables: {to: {}}
    nodes:
      set: {type: tool, function: set_zones, inputs: {value: "{{ $vars.to }}"}, writeMode: shadow}
  choose:
    runAs: Auto
    trigger: {type: manual}
    variables: {to: {}}
    nodes:
      set: {type: tool, function: set_mode, inputs: {value: "{{ $vars.to }}"}, writeMode: shadow}
  switch:
    runAs: Auto
    trigger: {type: manual}
    variables: {to: {}}
    nodes:
      set: {type: tool, function: set_mode, inputs: {value: "{{ $vars.to }}"}, writeMode: approval}
  blow:
    runAs: Auto
    trigger: {type: manual}
    variables: {to: {}}
    nodes:
      set: {type: tool, function: set_fan, inputs: {value: "{{ $vars.to }}"}, writeMode: shadow}
  nudge:
    runAs: Auto
    trigger: {type: manual}
    variables: {to: {}}
    nodes:
      set: {type: tool, function: trim, inputs: {value: "{{ $vars.to }}"}, writeMode: allow}
"""


class Oven:
    def __init__(self, folder):
        self.loop, self._folder, self._model = VirtualLoop(MIDNIGHT), folder, ScenarioModel()
        self._rehearsal = None

    async def start(self, mode, prompt="First"):
        config = self._load(mode, prompt)
        self.plant = StandInPlant(config, TagMaker(config), self.loop)
        self._rehearsal = rehearsal(config, self.loop, self.plant, self._model.open)
        self.gateway = await self._rehearsal.__aenter__()
        self.data_dir = self.gateway.config.data_dir
        self.engineer = Identity.holding("engineer", ["Engineer"], config.roles)
        await self.set(setpoint=180.0, temp=180.0, zones=[180.0, 180.0], zone2=180.0, mode=1, fan=1)

    async def stop(self):
        if self._rehearsal:
            await self._rehearsal.__aexit__(None, None, None)

    async def reload(self, mode, prompt="First"):
        await self.gateway.reload(self._load(mode, prompt).model_copy(update={"data_dir": self.data_dir}))

    async def wait(self, seconds):
        await self.loop.advance_to(self.loop.steady + seconds)

    async def set(self, **values):
        """As an operator or the process would. It takes a second."""
        self.plant.set(values)
        await self.wait(1)

    async def incident(self, *values, takes=0):
        """A run in which the model proposes these values. It takes a second. Gives the newest write's id."""
        calls = [{"heat": {"value": value, "reason": "wet"}} for value in values]
        turn = {"calls": calls, "answer": "done", "takes": f"{takes}s"}
        self._model.add(ModelTurn.model_validate(turn), None)
        await start(self.gateway, "dry")
        await self.wait(1)
        return next((write.id for write in await self.gateway.writes.list(limit=1)), None)

    async def write(self, value, pipeline="direct"):
        await start(self.gateway, pipeline, to=value)
        await self.wait(1)

    async def report(self, pipeline="dry", within=300, since=0.0):
        await self.wait(1)
        await self.gateway.history.flush()
        span = Span(MIDNIGHT + since, self.loop.now().wall)
        [score] = make_report(self.data_dir, span, within, pipeline, None).pipelines
        return score

    def _load(self, mode, prompt):
        return load(write_config(self._folder, CONFIG.replace("MODE", mode).replace("PROMPT", prompt)))
