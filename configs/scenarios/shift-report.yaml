# Run these with: plantgate test -c configs/shift-report.yaml
# The model's replies are scripted here. They test the config, not the model's judgement.
config: shift-report.yaml

setup:
  - model: {answer: The line ran well., always: true}
  - set: {oven.temp: 180.0, oven.power: 90.0, belt.speed: 1.2, belt.running: true}

scenarios:
  - name: A stop of half an hour counts for half an hour, however few samples it brings
    start: 2025-01-06T06:00:00+01:00
    steps:
      - wait: 3h
      - set: {belt.running: false, belt.speed: 0.0, oven.power: 10.0}
      - wait: 30m
      - set: {belt.running: true, belt.speed: 1.2, oven.power: 90.0}
      - wait: 270m
      - expect:
          forwards:
            - payload:
                start: "2025-01-06T05:00:00Z"
                end: "2025-01-06T13:00:00Z"
                tags:
                  oven.power: {mean: 85, integral: 680, integralUnit: kW·h, covered: 1}
                  belt.speed: {integral: 540, integralUnit: m}
                  belt.running: {seconds: {"true": 27000, "false": 1800}}
          notifications: [{roles: [Shift Lead], text: The line ran well.}]

  - name: The night in which the clocks go forward has seven hours, though no tag changed
    start: 2025-03-29T14:00:00+01:00
    steps:
      - wait: 15h
      - expect:
          forwards:
            - payload: {tags: {oven.power: {integral: 720}}}
            - payload: {end: "2025-03-30T04:00:00Z", tags: {oven.power: {count: 0, integral: 630}}}
          prompts: 2

  - name: Two hours with a broken sensor are left out, and the model is told
    start: 2025-01-06T06:00:00+01:00
    steps:
      - wait: 1h
      - set: {oven.temp: null}
      - wait: 2h
      - set: {oven.temp: 186.0}
      - wait: 5h
      - expect:
          forwards: [{payload: {tags: {oven.temp: {mean: 185, covered: 0.75}}}}]
          prompts: [{text: {contains: "0.75"}}]
