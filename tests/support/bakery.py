"""The config of the main job: tags, a buffer, an agent, and a write that needs approval."""

import json
import textwrap

from support.model import accounts_yaml


def bakery(plc, broker, model, **login):
    connection = {"type": "mqtt", "url": broker.url, "forwardTopics": ["alerts/#"], **login}
    return accounts_yaml(model) + textwrap.dedent(f"""
        connections:
          plc: {{type: opcua, url: "{plc.url}", security: none}}
          broker: {json.dumps(connection)}
        tags:
          setpoint: {{connection: plc, address: "nsu=urn:oven;s=Setpoint", unit: °C}}
          auto: {{connection: plc, address: "nsu=urn:oven;s=Auto"}}
          moisture: {{connection: broker, address: lab/moisture}}
        functions:
          look: {{type: read, tags: [setpoint]}}
          heat:
            type: write
            tag: setpoint
            limits: {{min: 150, max: 220, maxStep: 10}}
            interlocks: ['$tags.auto.value == true']
        roles: {{Baker: {{execute: [look, heat]}}}}
        pipelines:
          drift:
            runAs: Baker
            trigger: {{type: onChange, tags: [moisture], deadband: 0.5}}
            nodes:
              window: {{type: buffer, window: 1h, maxCount: 3, next: triage}}
              triage:
                type: ai.agent
                model: llm-prod/claude-sonnet-5-6
                toolFunctionIDs: [look, heat]
                writeMode: approval
                next: tell
              tell: {{type: forward, connection: broker, topic: alerts/oven}}
          sum:
            trigger: {{type: manual}}
            variables: {{n: {{default: 1}}}}
            nodes: {{add: {{type: set, values: "{{{{ $vars.n + 1 }}}}"}}}}
        """)
