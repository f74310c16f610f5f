"""The simulated plants, and what can be made to go wrong in each."""

from typing import Literal, TypeAlias

PlantName: TypeAlias = Literal["oven", "skid"]

_OF_THE_PLC = {
    "plc-offline": "The PLC leaves the network.",
    "cpu-stop": "The CPU goes to STOP. It still serves its last values, and accepts writes.",
    "download": "A download gives each numeric node id to another node. Needs `--profile numbered`.",
}
_OF_THE_OVEN = {
    "wet-dough": "Moisture drifts up to 3.9 %. A setpoint 5 to 10 °C higher brings it back.",
    "stuck-sensor": "The moisture gauge repeats its last reading.",
    "manual-mode": "The oven goes to manual, and ignores its setpoint.",
    "bad-quality": "The thermocouple fails, and Temp has bad quality.",
    "door-open": "The oven loses 15 °C and raises an alarm until it is reset.",
    "belt-jam": "The belt stops, and one cause raises a flood of alarms.",
    "operator-change": "Someone at the panel turns the setpoint down by 5 °C.",
}
_OF_THE_SKID = {
    "worn-diaphragm": "Pump 3 gives only 70 % of its dose. A dose of about 4.3 l/h makes up for it.",
    "gas-lock": "Pump 2 loses its prime and gives nothing, whatever its dose.",
    "blocked-injector": "Pump 5's pressure climbs until its relief valve opens, with an alarm.",
    "weak-chemical": "The chemical loses a quarter of its strength. Flows stay, and every residual falls.",
    "tank-empty": "Every pump runs dry.",
    "manual-mode": "Pump 3 goes to manual, and ignores its dose.",
    "bad-quality": "Pump 1's flow meter fails, and its Flow has bad quality.",
}
FAULTS: dict[PlantName, dict[str, str]] = {
    "oven": _OF_THE_OVEN | _OF_THE_PLC,
    "skid": _OF_THE_SKID | _OF_THE_PLC,
}


def check_fault(plant: PlantName, name: str) -> None:
    if name not in FAULTS[plant]:
        raise ValueError(
            f"{name!r:.60} is not a fault of the {plant}; choose from {', '.join(FAULTS[plant])}"
        )
