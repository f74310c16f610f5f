connections:
  plc: {type: opcua, url: "@URL@", security: none, publishingInterval: 20ms}
tags:
  oven.temp: {connection: plc, address: "nsu=urn:oven;s=Temp", unit: °C}
  oven.setpoint: {connection: plc, address: "nsu=urn:oven;s=Setpoint", unit: °C}
  oven.auto: {connection: plc, address: "nsu=urn:oven;s=Auto"}
  oven.mode: {connection: plc, address: "nsu=urn:oven;s=Mode"}
  oven.reset: {connection: plc, address: "nsu=urn:oven;s=Reset"}
  pump.dose: {connection: plc, address: "nsu=urn:oven;s=Dose", unit: l/h}
  fan.speed: {connection: plc, address: "nsu=urn:oven;s=Speed", unit: rpm}
  meter.total: {connection: plc, address: "nsu=urn:oven;s=Total", unit: kWh}
  meter.flow: {connection: plc, address: "nsu=urn:oven;s=Flow"}
  oven.zones: {connection: plc, address: "nsu=urn:oven;s=Zones", unit: °C}
  oven.zone2: {connection: plc, address: "nsu=urn:oven;s=Zones", valuePath: "[1]", unit: °C}
  zone.settled: {expr: '$tags["oven.auto"].value', heldFor: 5m}
functions:
  set_zones: {type: write, tag: oven.zones, limits: {min: 100, max: 250}, readBack: {settle: 10ms}}
  trim_zone2: {type: write, tag: oven.zone2, limits: {min: 120, max: 200, maxStep: 50}}
  set_oven:
    type: write
    description: Change the oven setpoint.
    tag: oven.setpoint
    limits: &limits {min: 150, max: 220, maxStep: 40}
    interlocks: [{if: '$tags["oven.auto"].value == true', message: The oven is in manual.}]
    readBack: &quick {settle: 10ms, within: 300ms}
  set_by_two: {type: write, tag: oven.setpoint, limits: *limits, readBack: *quick, approval: {count: 2}}
  set_dose: {type: write, tag: pump.dose, limits: {min: 0.2, max: 20}, readBack: *quick}
  set_fan: {type: write, tag: fan.speed, limits: {min: 0, max: 5000}, readBack: *quick}
  load_recipe:
    type: writeGroup
    members:
      - {tag: pump.dose, limits: {min: 0.2, max: 20}, readBack: *quick}
      - {tag: oven.mode, limits: {values: [bake, hold, cool]}, readBack: *quick}
  load_batch:
    type: writeGroup
    members:
      - {tag: pump.dose, limits: {min: 0.2, max: 20}, readBack: *quick}
      - {tag: fan.speed, limits: {min: 0, max: 5000}, readBack: *quick}
    commit: {tag: oven.reset, length: 50ms}
  reset: {type: pulse, tag: oven.reset, length: 50ms}
roles:
  Automation: {execute: [set_oven, set_by_two, set_dose, set_fan, load_recipe, load_batch, reset, set_zones]}
  Engineer: {permissions: ["agent_approval:read", "agent_approval:decide"]}
  Other Engineer: {permissions: ["agent_approval:read", "agent_approval:decide"]}
  Operator: {start: [portion]}
  Shift Lead:
    permissions: ["status:read", "tag:read", "run:read", "audit:read", "writes:stop", "writes:resume"]
pipelines:
  set_oven: &proposing
    label: Oven trim
    runAs: Automation
    trigger: {type: manual}
    variables: {value: {}, reason: {default: The biscuits are wet.}}
    nodes:
      call: &call
        type: tool
        function: set_oven
        inputs: {value: "{{ $vars.value }}", reason: "{{ $vars.reason }}"}
        writeMode: approval
        audienceRoles: Engineer
  set_by_two: {<<: *proposing, label: Oven change, nodes: {call: {<<: *call, function: set_by_two}}}
  set_dose: {<<: *proposing, label: Dosing, nodes: {call: {<<: *call, function: set_dose}}}
  set_fan: {<<: *proposing, label: Fan trim, nodes: {call: {<<: *call, function: set_fan}}}
  set_zones: {<<: *proposing, label: Zone trim, nodes: {call: {<<: *call, function: set_zones}}}
  load_recipe:
    <<: *proposing
    label: Recipe change
    nodes: {call: {<<: *call, function: load_recipe, inputs: {values: "{{ $vars.value }}"}}}
  load_batch:
    <<: *proposing
    label: Batch change
    nodes: {call: {<<: *call, function: load_batch, inputs: {values: "{{ $vars.value }}"}}}
  reset: {<<: *proposing, label: Fault reset, nodes: {call: {<<: *call, function: reset, inputs: {}}}}
  ask:
    label: Batch release
    trigger: {type: manual}
    variables: {batch: {default: 41}}
    nodes:
      check:
        type: review
        title: "Release batch {{ $vars.batch }}?"
        text: Moisture was high twice.
        audienceRoles: Engineer
  portion:
    label: Portion size
    description: Works out the dough for a batch.
    trigger: {type: manual}
    variables:
      kilos: {description: The weight of one tray.}
      trays: {default: 4}
      order: {}
    nodes:
      total: {type: set, values: {dough: "{{ $vars.kilos * $vars.trays }}"}, next: done}
      done: {type: end, outcome: "{{ $input[0].result.dough }} kg for order {{ $vars.order }}"}
  overheating:
    label: Oven too hot
    trigger: {type: threshold, tags: oven.temp, above: 250}
    nodes: {done: {type: end}}
  surges:
    trigger: {type: sample, tags: meter.total}
    nodes:
      large: {type: condition, if: "$input[0].result.value == -1", next: done}
      done: {type: end}
