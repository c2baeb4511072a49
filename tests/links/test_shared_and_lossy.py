import math

import msgspec
import pytest

from peermv import InputError
from peermv.links import LinkModel, SiteLink, parse_network, tcp

CAMPUSES = """\
bandwidth = "1Gbit"
loss = "0.5 %"
cores = 2
peers = [{ site = "paris", count = 2 }, { site = "Tokyo", nat = true }]
[sites.Paris]
bandwidth = "80Mbit"
uplink = "8Mbit"
[sites.tokyo]
downlink = "4Mbit"
"""


def from_toml(folder, text):
    (folder / "net.toml").write_text(text)
    return parse_network(folder / "net.toml")


def test_a_site_limits_only_the_traffic_that_leaves_or_enters_it(tmp_path):
    network = from_toml(tmp_path, CAMPUSES)
    assert network.site_links == (SiteLink(), SiteLink(1e6, 1e7), SiteLink(None, 5e5))
    rates = [network.bytes_per_s(*pair) for pair in [(1, 2), (1, 0), (0, 1), (1, 3), (3, 1), (3, 0)]]
    assert rates == [1.25e8, 1e6, 1e7, 5e5, 1e7, 1.25e8]
    assert (network.loss, network.shared_cores) == (0.005, 2)
    assert [network.host(number).behind_nat for number in range(4)] == [False, False, False, True]
    assert msgspec.json.decode(msgspec.json.encode(network), type=LinkModel) == network


@pytest.mark.parametrize("percent", [0, 10, 25, 50, 70, 100])
def test_a_share_of_the_peers_is_behind_nat(percent):
    network = parse_network(f"internet,nat={percent}%")
    assert sum(network.host(number).behind_nat for number in range(1, 101)) == percent
    assert [host.site for host in network.peers[:20]] == list(range(20))
    assert not network.submitter.behind_nat


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("loss=0.5", "has no unit"),
        ("loss=-1%", "negative"),
        ("loss=50%", "from 0% to 20%"),
        ("nat=120%", "over 100%"),
        ("cores=0", "'cores'"),
        ("packet=1s", "limit is 10 ms"),
        ("cores=1.5", "'cores'"),
    ],
)
def test_bad_settings_are_named(text, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_network(text)


@pytest.mark.parametrize(
    ("addition", "complaint"),
    [
        ('[sites.pariss]\nuplink = "1Mbit"', "Did you mean 'paris'"),
        ('[sites.paris]\nuplink = "1Mbit"', "twice"),
        ("uplink = 5", "sites.tokyo.uplink"),
        ('last_mile = "1ms"', "Unknown key 'last_mile' in sites.tokyo"),
    ],
)
def test_bad_sites_are_named(tmp_path, addition, complaint):
    with pytest.raises(InputError, match=complaint):
        from_toml(tmp_path, CAMPUSES + addition)


@pytest.mark.parametrize(("loss", "window"), [(1e-2, 12), (1e-3, 38), (1e-4, 187), (1e-6, 5926)])
def test_the_rate_under_loss_is_cubics_response_function(loss, window):
    assert tcp.lossy_bytes_per_s(0.1, loss) * 0.1 / 1448 == pytest.approx(window, rel=0.03)


def test_slow_start_takes_a_round_trip_for_each_doubling_until_the_link_is_full():
    waits = [tcp.slow_start_s(segments * 1448, 0.1, math.inf) for segments in (10, 11, 30, 31, 71)]
    assert waits == pytest.approx([0, 0.1, 0.1, 0.2, 0.3])
    assert tcp.slow_start_s(1e9, 0.1, 144_800) == 0
