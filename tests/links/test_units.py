import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermv import InputError
from peermv.links import format_bytes, format_seconds, parse_bandwidth, parse_bytes, parse_seconds


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("20ms", 0.02),
        (" 20 MS ", 0.02),
        ("1.5s", 1.5),
        ("250us", 250e-6),
        ("250µs", 250e-6),
        ("2min", 120),
        ("0", 0),
    ],
)
def test_times(text, seconds):
    assert parse_seconds(text) == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("text", "size"),
    [("2GB", 2 * 10**9), ("2gb", 2 * 10**9), ("512 MiB", 2**29), ("1.5G", 15 * 10**8), ("7B", 7)],
)
def test_sizes(text, size):
    assert parse_bytes(text) == size


@pytest.mark.parametrize(
    "text",
    ["100Mbit", "100 mbit/s", "100MBIT", "100Mbps", "100mbps", "100Mb/s", "0.1Gbit", "12.5MB/s", "12.5MBps"],
)
def test_spellings_of_one_bandwidth(text):
    assert parse_bandwidth(text) == pytest.approx(12.5e6)


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_seconds, "20", "no unit"),
        (parse_seconds, 20, "no unit"),
        (parse_seconds, "-1ms", "negative"),
        (parse_seconds, "20Mbit", "unknown unit 'Mbit'"),
        (parse_seconds, "0,5ms", "isn't a number"),
        (parse_seconds, "nan", "isn't a number"),
        (parse_seconds, "1e999s", "too large"),
        (parse_bytes, "1024", "no unit"),
        (parse_bytes, "0GB", "above zero"),
        (parse_bandwidth, "100", "no unit"),
        (parse_bandwidth, "100M", "unknown unit"),
        (parse_bandwidth, "100mb", "bits or in bytes"),
        (parse_bandwidth, "0Mbit", "at least"),
    ],
)
def test_refusals_name_the_key_and_the_cause(parse, text, cause):
    with pytest.raises(InputError, match=f"my_key.*{cause}"):
        parse(text, "my_key")


@given(st.integers(1, 10**14))
def test_a_formatted_size_reads_back(size):
    assert parse_bytes(format_bytes(size)) == pytest.approx(size, rel=0.006)


@given(st.floats(1e-6, 1e6))
def test_a_formatted_time_reads_back(seconds):
    assert parse_seconds(format_seconds(seconds)) == pytest.approx(seconds, rel=0.006)
