import pytest

from keras_ovary.reporting.scans.fan_out import fan_out


def test_fan_out_delivers_all_items_when_other_consumers_stop_or_fail():
    received = []
    with pytest.raises(ZeroDivisionError):
        fan_out(iter(range(100)), lambda _: None, received.extend, lambda numbers: [1 / (n - 9) for n in numbers])
    assert received == list(range(100))
