"""What a device's clock says of each sample, and when it has itself saved."""

import random

import pytest

from connectors.contract import Sample, Tag
from gateway.core.clock import Instant
from gateway.core.device_clock import Dating, DeviceClock
from support.virtual_host import MIDNIGHT

TAG = Tag("t", "t")


class Device:
    def __init__(self):
        self.saves = []
        self.clock = DeviceClock(Dating(True, False, False), lambda *news: self.saves.append(news))

    def send(self, second, lag):
        sample = Sample(TAG, 1, "good", MIDNIGHT + second - lag, MIDNIGHT + second)
        return self.clock.lateness(sample, Instant(sample.received, second))


@pytest.mark.parametrize("every", [5, 3600])
@pytest.mark.parametrize("drift", [5e-5, -5e-5])
def test_a_clock_that_drifts_stays_known_and_on_time_and_is_seldom_saved(drift, every):
    device, chance = Device(), random.Random(1)
    for second in range(0, 86_400, every):
        assert device.send(second, 200 + drift * second + chance.uniform(0, 0.03)) < 0.15
        assert device.clock.is_known or second < 2 * every
    assert device.clock.lag == pytest.approx(200 + drift * second, abs=0.2)
    assert 3 <= len(device.saves) <= 5


def test_falling_slowly_behind_shows_as_lateness():
    device = Device()
    lates = [device.send(tenth / 10, 200 + max(0, tenth - 50) * 0.05) for tenth in range(1051)]
    assert lates[-1] == pytest.approx(50, abs=0.1)


@pytest.mark.parametrize("by", [10, 50, 3600])
def test_a_clock_that_is_set_back_is_soon_on_time_again(by):
    device = Device()
    lates = [device.send(second, 0.01 + by * (second >= 20)) for second in range(30)]
    assert lates[24:] == pytest.approx([0] * 6, abs=0.01)
    assert device.clock.is_known and device.clock.saved().lag == pytest.approx(by, abs=0.1)
