# Run these with: plantgate test -c configs/batch-summary.yaml
# The model's replies are scripted here. They test the config, not the model's judgement.
config: batch-summary.yaml

setup:
  - set: {recipe: Digestive, running: false, oven.temp: 120.0, moisture: 3.0}
  - wait: 10m
  - set: {oven.temp: 180.0}
  - set: {running: true}

scenarios:
  - name: A good batch is published, without the warming up, and costs no question
    steps:
      - wait: 40m
      - set: {running: false}
      - wait: 2h
      - expect:
          forwards:
            - payload:
                batch: Digestive
                whole: true
                start: "2025-01-06T06:10:00Z"
                end: "2025-01-06T06:50:00Z"
                tags: {oven.temp: {min: 180, mean: 180, covered: 1}}
          prompts: 0

  - name: A change of recipe ends one batch and begins the next
    steps:
      - model: {answer: It was too wet for ten minutes.}
      - wait: 30m
      - set: {moisture: 3.8}
      - wait: 10m
      - set: {recipe: Shortbread, moisture: 3.0}
      - wait: 20m
      - set: {running: false}
      - expect:
          forwards:
            - payload: {batch: Digestive, tags: {moisture: {mean: 3.2}, too_wet: {seconds: {"true": 600}}}}
            - payload: {batch: Shortbread, tags: {moisture: {mean: 3.0}}}
          notifications: [{title: Digestive was too wet, roles: [Quality]}]

  - name: Losing the PLC for a while does not end the batch
    steps:
      - wait: 20m
      - disconnect: plc
      - wait: 10m
      - reconnect: plc
      - wait: 10m
      - expect: {forwards: []}
      - set: {running: false}
      - expect:
          forwards: [{payload: {whole: true, tags: {oven.temp: {covered: {min: 0.74, max: 0.76}}}}}]
