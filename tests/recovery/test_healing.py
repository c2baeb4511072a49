"""The end of a cut sets off no storm. `heal` asserts the bounds, and that every roster is whole again."""

import pytest

from peermv.peer.membership.roster import REMEMBERED_GONE, Founders, Roster
from peermv.protocol.messages import Member
from tests.recovery.healing import heal


@pytest.mark.parametrize(
    ("peers", "apart", "cut_s", "links", "direction"),
    [
        (64, 5, 15, "internet", "both"),
        (32, 16, 40, "broadband", "both"),
        (24, 1, 200, "lan", "both"),
        (24, 6, 40, "broadband", "out"),
    ],
)
def test_healing_costs_about_n_log_n_messages(peers, apart, cut_s, links, direction):
    assert heal(peers, apart, cut_s, links, direction).seconds < 15


def test_no_obituary_is_news_twice_however_many_come_together():
    count, roster = 3 * REMEMBERED_GONE, Roster("own")
    roster.seed(Founders(Member(str(number), None, "", 0, True) for number in range(count)))
    obituaries = [Member(str(number), None, "", 0, True, condition="crashed") for number in range(count)]
    assert all(map(roster.merge, obituaries))
    assert not any(map(roster.merge, obituaries))
