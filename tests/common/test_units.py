import pytest
from pytest import approx

from hlosim import InputError
from hlosim.common.units import BANDWIDTH, BYTES, FLOP_RATE, TIME, format_bytes, format_time


@pytest.mark.parametrize(
    ("quantity", "text", "amount"),
    [
        (BYTES, "80 GB", 80e9),
        (BYTES, "80GiB", 80 * 2**30),
        (BYTES, "1\u00a0MB", 1e6),
        (BANDWIDTH, "400 Gb/s", 50e9),
        (BANDWIDTH, "400Gbps", 50e9),
        (BANDWIDTH, " 1.5e3 MB / s ", 1.5e9),
        (TIME, "2 us", 2e-6),
        (TIME, "2\u00b5s", 2e-6),
        (TIME, ".5 ms", 5e-4),
        (FLOP_RATE, "989 TFLOPS", 989e12),
    ],
)
def test_reading(quantity, text, amount):
    assert quantity.parse(text) == approx(amount)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (50, "needs a unit"),
        ("1,5 GB/s", "ambiguous"),
        ("1 000 GB/s", "ambiguous"),
        ("50 gb/s", "capitals matter"),
        ("50 GB", "unknown unit"),
        ("-5 GB/s", "out of range"),
        ("1e999 GB/s", "out of range"),
        ("fast", "not a number"),
    ],
)
def test_refusing(value, cause):
    with pytest.raises(InputError, match=cause):
        BANDWIDTH.parse(value)


def test_writing():
    assert [format_time(t) for t in (0, 0.0124, 3e-6, 90)] == ["0 s", "12.4 ms", "3 us", "90 s"]
    assert format_bytes(2**30) == "1.074 GB"
