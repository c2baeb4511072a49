import itertools
import math
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermv.errors import InputError
from peermv.simulator.fault_text import parse_faults
from peermv.simulator.faults import KINDS, Churn, FaultEvent, Faults, Incident
from tests.recovery.random_faults import random_faults


@pytest.mark.parametrize(
    ("text", "incident"),
    [
        ("crash at 2s", Incident("crash", 2)),
        ("  Crash 3 peers AT 500 ms;", Incident("crash", 0.5, 3)),
        ("stall peer 2 at 1s for 1 min", Incident("stall", 1, peers=(2,), duration_s=60)),
        ("crash peers 3, 1 at 0", Incident("crash", 0, peers=(1, 3))),
        ("cut_in peers 1 2 from the submitter at 1.5s", Incident("cut-in", 1.5, peers=(1, 2), others=(0,))),
        ("disconnect submitter at 1s", Incident("disconnect", 1, peers=(0,))),
        ("join 2 at 3s", Incident("join", 3, 2)),
    ],
)
def test_words(text, incident):
    assert parse_faults(text) == Faults((incident,))


def test_a_file_says_the_same_as_words(tmp_path):
    path = tmp_path / "faults.toml"
    path.write_bytes(
        b'\xef\xbb\xbfLifetime = "10min"\r\nshape = 0.5\r\n'
        b'[[events]]\r\nkind = "crash"\r\ncount = 3\r\nat = "2s"\r\n'
        b'[[events]]\r\nkind = "cut"\r\npeers = [1]\r\nfrom = [2]\r\nat = "1s"\r\nfor = "5s"\r\n'
    )
    words = parse_faults("crash 3 at 2s, cut peer 1 from peer 2 at 1s for 5s; lifetime = 10min shape=0.5")
    assert parse_faults(path) == parse_faults(str(path)) == words == parse_faults(words)
    assert words.churn == Churn(600, 0.5) and words.needs_simulation


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "No fault"),
        ("crsh 1 at 1s", "Did you mean 'crash'"),
        ("crash 1 at 1", "no unit"),
        ("crash 1 at -1s", "negative"),
        ("crash 1", "KIND"),
        ("crash=3", "KIND"),
        ("crash 0 at 1s", "count from 1"),
        ("stall submitter at 1s", "submitter"),
        ("crash 1 at 1s for 2s", "no 'for'"),
        ("join peer 3 at 1s", "takes a count"),
        ("cut peer 1 from peer 1 at 1s", "both sides"),
        ("lifetme=1s", "Did you mean 'lifetime'"),
        ("lifetime=1s,lifetime=2s", "twice"),
        ("lifetime=0", "at least"),
        ("lifetime=1s,shape=nan", "shape"),
        ("arrivals=1s", "need a 'lifetime'"),
        ("downtime=1s", "need a 'lifetime'"),
        ("leave=silent; crash at 1s", "needs a 'lifetime' or a 'trace'"),
        ("lifetime=1s,leave=silnt", "Did you mean 'silent'"),
        ("lifetime=1s,downtime=2", "no unit"),
        ("lifetime=1s,trace=a.csv", "Keep one"),
        ("trace=a.csv,trace=b.csv", "twice"),
        ("trace=", "names no file"),
        ("trace=Missing.csv", "Missing.csv: No such file"),
        ("missing.toml", "can't be read"),
    ],
)
def test_bad_text_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_faults(text)


@given(
    st.lists(
        st.sampled_from(
            [
                *KINDS,
                *["at", "for", "from", "peer", "1", "2s", "0", ",", ";", "=", "lifetime", "shape", "events"],
            ]
        )
    )
)
def test_any_words_are_read_or_refused(words):
    try:
        faults = parse_faults(" ".join(words))
    except InputError:
        return
    assert faults.script or faults.churn


@pytest.mark.parametrize(
    "text", ["crash 5 at 1s", "cut peer 1 from peer 5 at 1s", "join at 2s; stall peer 5 at 1s"]
)
def test_a_script_for_more_peers_is_refused_before_any_event(text):
    with pytest.raises(InputError, match="needs 5 peers, and there are 4"):
        parse_faults(text).schedule(4, 0)


def test_a_schedule_is_in_order_and_ends_what_it_starts():
    faults = parse_faults(
        "cut-out peer 5 at 3s for 1s; stall peers 1 2 at 0 for 9s; join at 2s; crash peer 1 at 5s"
    )
    assert list(faults.schedule(4, 0)) == [
        FaultEvent(0, "stall", (1, 2)),
        FaultEvent(2, "join", (5,)),
        FaultEvent(3, "cut", (5,), direction="out"),
        FaultEvent(4, "heal", (5,), direction="out"),
        FaultEvent(5, "crash", (1,)),
        FaultEvent(9, "resume", (2,)),
    ]


def test_random_victims_follow_the_seed_and_die_once():
    def victims(seed):
        return [event.peers for event in parse_faults("crash 5 at 1s; crash 3 at 2s").schedule(8, seed)]

    assert victims(1) == victims(1) != victims(2)
    assert sorted(itertools.chain(*victims(1))) == list(range(1, 9))


@pytest.mark.parametrize(("shape", "median_s"), [(1, 100 * math.log(2)), (0.5, 50 * math.log(2) ** 2)])
def test_lifetimes_follow_the_weibull_distribution(shape, median_s):
    deaths = [
        event.at_s for event in parse_faults(f"lifetime=100s,shape={shape},arrivals=none").schedule(8000, 0)
    ]
    assert statistics.mean(deaths) == pytest.approx(100, rel=0.08)
    assert statistics.median(deaths) == pytest.approx(median_s, rel=0.08)


def test_arrivals_keep_the_population_steady_until_the_end():
    events = list(parse_faults("lifetime=10s,until=100s").schedule(400, 0))
    joins, crashes = (sum(event.kind == kind for event in events) for kind in ("join", "crash"))
    assert joins == pytest.approx(4000, rel=0.06) and abs(joins - crashes) < 80
    assert events[-1].at_s < 100


def test_peers_that_return_are_away_for_their_share_of_the_time():
    left_s, absences_s = {}, []
    for event in parse_faults("lifetime=8s,downtime=2s,leave=silent,until=200s").schedule(200, 0):
        (peer,) = event.peers
        if event.kind == "vanish":
            assert peer not in left_s and event.at_s < 200
            left_s[peer] = event.at_s
        else:
            assert event.kind == "reappear"
            absences_s.append(event.at_s - left_s.pop(peer))
    assert not left_s and statistics.mean(absences_s) == pytest.approx(2, rel=0.06)
    assert sum(absences_s) / 200 / 200 == pytest.approx(2 / (8 + 2), rel=0.06)


def test_random_faults_cover_every_kind_leave_a_survivor_and_end_in_calm():
    kinds = set()
    for seed in range(400):
        peers = 1 + seed % 6
        faults = random_faults(peers, seed, horizon_s=10)
        kinds |= {incident.kind for incident in faults.script}
        alive, cuts, stalled = set(range(1, peers + 1)), 0, []
        for event in faults.schedule(peers, seed):
            if event.kind == "join":
                alive |= set(event.peers)
            elif event.kind == "crash":
                alive -= set(event.peers)
            elif event.kind == "stall":
                stalled += event.peers
            elif event.kind == "resume":
                for peer in event.peers:
                    stalled.remove(peer)
            cuts += (event.kind == "cut") - (event.kind == "heal")
            assert alive and event.at_s <= 70
        assert not cuts and not alive & set(stalled)
    assert kinds == set(KINDS)
