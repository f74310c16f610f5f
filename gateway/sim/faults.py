"""What can be made to go wrong in the simulated plant."""

FAULTS = {
    "wet-dough": "Moisture drifts up to 3.9 %. A setpoint 5 to 10 °C higher brings it back.",
    "stuck-sensor": "The moisture gauge repeats its last reading.",
    "manual-mode": "The oven goes to manual, and ignores its setpoint.",
    "bad-quality": "The thermocouple fails, and Temp has bad quality.",
    "door-open": "The oven loses 15 °C and raises an alarm until it is reset.",
    "belt-jam": "The belt stops, and one cause raises a flood of alarms.",
    "operator-change": "Someone at the panel turns the setpoint down by 5 °C.",
    "plc-offline": "The PLC leaves the network.",
    "cpu-stop": "The CPU goes to STOP. It still serves its last values, and accepts writes.",
    "download": "A download gives each numeric node id to another node. Needs `--profile numbered`.",
}


def check_fault(name: str) -> None:
    if name not in FAULTS:
        raise ValueError(f"{name!r:.60} is not a fault; choose from {', '.join(FAULTS)}")
