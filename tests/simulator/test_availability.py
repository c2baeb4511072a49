import pytest

from peermv.errors import InputError
from peermv.simulator.fault_text import fault_files, parse_faults

INF = float("inf")
SESSIONS = ((1, 0, 2.5), (1, 7.25, INF), (3, 4, 60))


def read(folder, text):
    (folder / "t.csv").write_bytes(text.encode())
    return parse_faults("trace=t.csv", folder)


@pytest.mark.parametrize(
    "text",
    [
        "peer,up,down\n1,0,2.5\n1,7.25,\n3,4,60\n",
        "3,4,30\n1,7.25,inf\n1,0,2.5\n3,30,60\n3,70,70",
        "\ufeffPeers up and down, May;;\r\n;;\r\nDOWN;Peer;Up (s)\r\n2,5;1;0\r\n;;\r\n;1;7,25\r\n60;3;4\r\n",
        ',note,peer,up_s,down_s\n0,"a, b",1,0,"2,5"\n1,,1,"7,25",\n2,c,3,4,60\n',
        "# measured\npeer\tup\tdown\n1\t0\t2.5\n1\t7.25\t\n\n3\t4\t6e1\n",
        "peer, up, down\n1, 0, 2.5\n1, 7.25, \n3, 4, 60\n",
        "peer up down\n1 0 2.5\n1 7.25 inf\n3 4 60\n",
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text).trace.sessions == SESSIONS


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2,5,3", "before 'up'"),
        ("2,soon,3", "'soon'"),
        ("2,,3", "empty"),
        ("2,1,#N/A", "N/A"),
        ("2,1,nan", "nan"),
        ("2,1", "missing"),
        ("2,1,2,3", "more cells"),
        ("2,-1,3", "from its start"),
        ("2,1700000000,1700000060", "from its start"),
        ("0,1,3", "from 1"),
        ("1.5,1,3", "whole number"),
        ("1,9,12", "overlaps that of peer 1 in line 2"),
        ("5,1,3", "no peer 5 among 4"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(tmp_path, row, cause):
    with pytest.raises(InputError, match=rf"t\.csv, line 4: .*{cause}"):
        read(tmp_path, f"peer,up,down\n1,0,10\n\n{row}\n3,0,1\n").check(4)


@pytest.mark.parametrize("header", ["peer,up (min),down (min)", "peer,down,duration"])
def test_other_columns_are_not_taken_by_their_place(tmp_path, header):
    with pytest.raises(InputError, match=r"line 1: .*Name the columns"):
        read(tmp_path, f"{header}\n1,0,10\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("peer\tup\tdown\r\n1\t0\t10\r\n".encode("utf-16"), "UTF-16"),
        (b"PK\x03\x04\x14\0\0\0", "xlsx"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0", "Excel"),
    ],
)
def test_a_spreadsheets_other_formats_are_named(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=rf"t\.csv: .*{cause}.* Save"):
        parse_faults("trace=t.csv", tmp_path)


def test_a_trace_is_found_by_its_name_as_typed_and_beside_its_toml_file(tmp_path):
    trace, toml = tmp_path / "My Peers, 2.CSV", tmp_path / "faults.toml"
    trace.write_text("1,0,2.5\n1,7.25,\n3,4,60\n")
    toml.write_text(f'trace = "{trace.name}"\nleave = "Silent"\n[[events]]\nkind = "crash"\nat = "1s"')
    for text in (
        f"trace={trace},leave=silent;crash at 1s",
        f"leave=silent TRACE = {trace}, crash at 1s",
        f"crash at 1s; leave=silent, trace='{trace}'",
    ):
        assert parse_faults(text) == parse_faults(toml) and fault_files(text) == [trace]
    assert parse_faults(toml).leave_silently and fault_files(str(toml)) == [toml, trace]
    assert parse_faults(trace).trace.sessions == SESSIONS


@pytest.mark.parametrize(
    ("leave", "go", "come"), [("crash", "crash", "restart"), ("silent", "vanish", "reappear")]
)
def test_a_schedule_replays_the_trace(tmp_path, leave, go, come):
    read(tmp_path, "1,0,2.5\n1,7.25,\n3,4,60\n")
    schedule = parse_faults(f"trace=t.csv,leave={leave}", tmp_path).schedule(3, 0)
    assert schedule.late == {3}
    assert [(one.at_s, one.kind, *one.peers, schedule.is_peer_due()) for one in schedule] == [
        (2.5, go, 1, True),
        (4, "restart", 3, True),
        (7.25, come, 1, True),
        (60, go, 3, False),
    ]


def test_a_script_meets_the_process_that_it_struck(tmp_path):
    read(tmp_path, "1,0,2\n1,3,\n2,0,2\n2,8,\n")
    events = parse_faults("trace=t.csv; stall peer 1 at 1s for 5s; crash peer 2 at 4s", tmp_path).schedule(
        3, 0
    )
    assert [(one.kind, *one.peers) for one in events] == [
        ("stall", 1),
        ("crash", 1),
        ("crash", 2),
        ("restart", 1),
    ]
