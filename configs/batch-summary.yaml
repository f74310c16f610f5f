# yaml-language-server: $schema=plantgate.schema.json
#
# A summary of each production batch. Here a batch is one recipe, for as long as the belt runs.
# Every batch's figures are published, and Claude is asked only about one that was too wet.
# Nothing here can write to the plant.
#
#   plantgate test -c configs/batch-summary.yaml   # needs no plant and no API key
#   plantgate sim --fault wet-dough                # in one terminal; type belt-jam there to end a batch
#   plantgate run -c configs/batch-summary.yaml    # in another, with ANTHROPIC_API_KEY set
version: 1
dataDir: ./data/batch-summary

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
  recipe: {connection: plc, address: "nsu=urn:oven;s=Recipe"}
  running: {connection: plc, address: "nsu=urn:oven;s=Status", bit: 0}
  oven.temp: {connection: plc, address: "nsu=urn:oven;s=Temp", unit: °C}
  moisture: {connection: broker, address: lab/moisture, unit: "%"}
  too_wet: {expr: '$tags["moisture"].value > 3.5'} # the summary gives the seconds for which it was true

accounts:
  claude:
    apiKey: {env: ANTHROPIC_API_KEY}
    models: [claude-sonnet-5-6]
    dailyUsd: 2

roles:
  Quality: {permissions: ["run:read", "tag:read"]}

pipelines:
  batch-summary:
    trigger: {type: sample, tags: [recipe, running, oven.temp, moisture, too_wet]}
    nodes:
      bake:
        type: buffer
        batch: '$tags["running"].value and $tags["recipe"].value' # the recipe's name, or false between batches
        next: [publish, wet]
      publish: {type: forward, connection: broker, topic: reports/batch}
      wet: {type: condition, if: 'bake.tags.too_wet.seconds["true"] | default(0) > 60', next: limit}
      limit: {type: throttle, interval: 1h, count: 10, next: explain} # in case the belt's signal chatters
      explain:
        type: ai.agent
        model: claude/claude-sonnet-5-6
        systemPrompt: >
          A batch of biscuits was too wet for over a minute. In three sentences, say for how long and what
          the oven did. If `whole` is false or `covered` is below 1, say that part of it was not seen.
        next: tell
      tell: {type: notify, roles: Quality, title: "{{ bake.batch }} was too wet", text: "{{ explain.answer }}"}
