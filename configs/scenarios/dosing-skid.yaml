# Run these with: plantgate test -c configs/dosing-skid.yaml
# The model's replies are scripted here. They test the config, not the model's judgement.
config: dosing-skid.yaml

setup:
  - set: {p1.dose: 3, p1.flow: 3, p1.pressure: 2.9, p1.auto: true, p1.residual: 1.0}
  - set: {p3.dose: 3, p3.flow: 3, p3.pressure: 2.9, p3.auto: true, p3.residual: 1.0}

scenarios:
  - name: A worn pump gets more dose, once someone approves
    steps:
      - model:
          calls:
            - tag_history: {tag: p3.delivered}
            - p3_set_dose: {value: 4.3, reason: It gives 70 % of its dose.}
          answer: The diaphragm is worn.
      - wait: 10m
      - set: {p3.flow: 2.1, p3.residual: 0.55}
      - wait: 1m
      - approve: {function: p3_set_dose, as: Operator}
      - expect:
          runs: [{pipeline: p3-low-chlorine, status: succeeded}]
          sent: [{tag: p3.dose, value: 4.3}]
          tags: {p1.dose: 3, p1.delivered: 100}

  - name: Pump 3's agent cannot dose pump 1
    steps:
      - model:
          calls: [{p1_set_dose: {value: 4, reason: Wrong pump.}}]
          answer: I could not.
      - set: {p3.residual: 0.55}
      - wait: 1m
      - expect:
          runs: [{pipeline: p3-low-chlorine, status: succeeded}]
          writes: []
          sent: []

  - name: A pump with a gas lock gets no more dose
    steps:
      - model:
          calls: [{p3_set_dose: {value: 4.3, reason: Chlorine is low.}}]
          answer: Bleed the pump.
      - set: {p3.flow: 0, p3.residual: 0}
      - wait: 1m
      - expect:
          refusals: [{code: INTERLOCK, detail: {contains: not delivering}}]
          notifications: [{title: Low chlorine after p3, text: Bleed the pump.}]
          sent: []

  - name: The shift report has each pump's litres
    start: 2025-01-06T06:00:00+01:00
    steps:
      - wait: 4h
      - set: {p3.flow: 2}
      - wait: 4h
      - expect:
          forwards:
            - topic: reports/shift
              payload: {tags: {p1.flow: {integral: 24, integralUnit: l}, p3.flow: {integral: 20}}}
