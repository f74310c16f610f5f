# yaml-language-server: $schema=plantgate.schema.json
#
# Six dosing pumps, described once. Each has its own agent, which can change no dose but its own.
#
#   plantgate test -c configs/dosing-skid.yaml          # needs no plant and no API key
#   plantgate sim --plant skid --fault worn-diaphragm   # in one terminal
#   plantgate run -c configs/dosing-skid.yaml           # in another, with ANTHROPIC_API_KEY set
version: 1
dataDir: ./data/dosing-skid
history: {keep: 90d}

connections:
  plc: {type: opcua, url: "opc.tcp://127.0.0.1:4840", security: none} # for a real PLC, remove `security`
  broker: {type: mqtt, url: "mqtt://127.0.0.1:1883", forwardTopics: ["reports/#"]}
accounts:
  claude:
    apiKey: {env: ANTHROPIC_API_KEY}
    models: [claude-sonnet-5-6]
roles:
  Operator: {permissions: ["agent_approval:read", "agent_approval:decide", "run:read", "tag:read"]}

assets:
  p1: {template: pump, node: Pump1}
  p2: {template: pump, node: Pump2}
  p3: {template: pump, node: Pump3}
  p4: {template: pump, node: Pump4}
  p5: {template: pump, node: Pump5}
  p6: {template: pump, node: Pump6, maxDose: 4}

templates:
  pump:
    parameters: {node: null, maxDose: 5} # null: each asset must give it
    tags:
      ${asset}.dose: {connection: plc, address: "nsu=urn:skid;s=${node}.Dose", unit: l/h}
      ${asset}.flow: {connection: plc, address: "nsu=urn:skid;s=${node}.Flow", unit: l/h}
      ${asset}.pressure: {connection: plc, address: "nsu=urn:skid;s=${node}.Pressure", unit: bar}
      ${asset}.auto: {connection: plc, address: "nsu=urn:skid;s=${node}.Auto"}
      ${asset}.residual: {connection: broker, address: "skid/${node}/residual", unit: mg/l}
      ${asset}.delivered: # the share of its dose that the pump really gives
        expr: '100 * $tags["${asset}.flow"].value / $tags["${asset}.dose"].value'
        unit: "%"
    functions:
      ${asset}_set_dose:
        type: write
        tag: ${asset}.dose
        limits: {min: 1, max: "${maxDose}", maxStep: 1.5, minInterval: 5m}
        interlocks:
          - {if: '$tags["${asset}.auto"].value', message: The pump is in manual}
          - {if: '$tags["${asset}.delivered"].value > 60', message: The pump is not delivering}
    roles:
      ${asset} agent: {execute: ["${asset}_set_dose"]}
    pipelines:
      ${asset}-low-chlorine:
        runAs: ${asset} agent
        trigger: {type: threshold, tags: "${asset}.residual", below: 0.7, onDelay: 1m, repeat: 30m, send: raised}
        nodes:
          advise:
            type: ai.agent
            model: claude/claude-sonnet-5-6
            systemPrompt: >
              Keep ${asset}.residual near 1 mg/l: 1 l/h more flow adds 0.5 within two minutes. First read the
              history of ${asset}.delivered and ${asset}.pressure. More dose cures wear, but no gas lock or blockage.
            toolNames: [current_values, tag_history]
            toolFunctionIDs: ["${asset}_set_dose"]
            writeMode: approval
            next: tell
          tell: {type: notify, roles: Operator, title: "Low chlorine after ${asset}", text: "{{ advise.answer }}"}

pipelines:
  shift-report: # the litres that each pump dosed, and the lowest, mean and highest chlorine
    trigger: {type: sample, tags: ["*.flow", "*.residual"]}
    nodes:
      shift: {type: buffer, cron: "0 6,14,22 * * *", timezone: Europe/Berlin, next: publish}
      publish: {type: forward, connection: broker, topic: reports/shift}
