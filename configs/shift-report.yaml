# yaml-language-server: $schema=plantgate.schema.json
#
# A report at the end of each shift: energy, running time and temperature, weighted by time.
# The figures are published as they are, and Claude writes them up: three questions a day.
# Nothing here can write to the plant.
#
#   plantgate test -c configs/shift-report.yaml   # needs no plant and no API key
#   plantgate sim                                 # in one terminal
#   plantgate run -c configs/shift-report.yaml    # in another, with ANTHROPIC_API_KEY set
#
# To see a report sooner, change `cron` to "* * * * *".
version: 1
dataDir: ./data/shift-report

connections:
  plc:
    type: opcua
    url: opc.tcp://127.0.0.1:4840
    security: none # for a real PLC, remove this line and run `plantgate check --connect`
  broker:
    type: mqtt
    url: mqtt://127.0.0.1:1883
    forwardTopics: ["reports/#"] # the only topics that a `forward` node can reach

tags:
  oven.temp: {connection: plc, address: "nsu=urn:oven;s=Temp", unit: °C}
  belt.speed: {connection: plc, address: "nsu=urn:oven;s=BeltSpeed", unit: m/min}
  belt.running: {connection: plc, address: "nsu=urn:oven;s=Status", bit: 0}
  oven.power: {connection: broker, address: power/line1/oven, valuePath: p.total, unit: kW}

accounts:
  claude:
    apiKey: {env: ANTHROPIC_API_KEY}
    models: [claude-sonnet-5-6]
    dailyUsd: 1

roles:
  Shift Lead: {permissions: ["run:read", "tag:read"]}

pipelines:
  shift-report:
    trigger: {type: sample, tags: ["oven.*", "belt.*"]}
    nodes:
      # The night shift has 7 or 9 hours when the clocks change. A tag that never changed is still in it.
      shift: {type: buffer, cron: "0 6,14,22 * * *", timezone: Europe/Berlin, next: [publish, report]}
      publish: {type: forward, connection: broker, topic: reports/shift}
      report:
        type: ai.agent
        model: claude/claude-sonnet-5-6
        systemPrompt: >
          Write the handover note for a shift on a biscuit line, in five sentences at most. `integral` is a
          total, such as the energy used, and `seconds` is the time in each state. Where `covered` is below 1,
          say that the figures are for only that share of the shift. `earlier` is data of the shift before
          that came late: mention it apart.
        next: tell
        onError: fallback
      tell: {type: notify, roles: Shift Lead, title: Shift report, text: "{{ report.answer }}"}
      fallback: {type: notify, roles: Shift Lead, text: "No shift report could be written. The figures are on reports/shift."}
