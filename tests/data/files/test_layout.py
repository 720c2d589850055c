import gzip
import re

import numpy as np
import pytest

from agd.data.files.tables import line_blocks, table_file
from agd.data.files.tables.cells import USUAL_MISSING_MARKS, MissingMarks
from agd.data.files.tables.layout.hints import LayoutHints
from agd.data.files.tables.table_file import read_chunks

VALUES = np.column_stack([np.arange(12) / 2, np.random.default_rng(0).uniform(1, 900, (12, 2)).round(2)])
NAMES = ["time", "load", "strain"]
CAR = ["doors", "seats", "y"]
WITH_UNITS = ["time (s)", "load (kN)", "strain [-]"]


def body(separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in VALUES.tolist())


CSV = "time,load,strain\n" + body()
LABELLED = "label,load,y\n" + "".join(f"{'abc'[n % 3]},{n}.5,{n * n % 7}\n" for n in range(12))
PAIRS = "".join(f"{'abc'[n % 3]},{'uv'[n % 2]}\n" for n in range(12))
UNIQUE = "".join(f"n{n},{n * n % 7},{'uv'[n % 2]}\n" for n in range(12))
SITE = "Source,Site,Lat,Lon,Height\nrig,7,51.5,0.1,30\n"


@pytest.mark.parametrize(
    ("above", "separator", "names", "notices"),
    [
        ("time (s)  load (kN)  strain [-]\n", "  ", WITH_UNITS, 0),
        ("time (s) load (kN) strain [-]\n", " ", WITH_UNITS, 0),
        ("time (s)  load (kN)  strain [-]\n".replace(" ", "\xa0"), "  ", WITH_UNITS, 0),
        ("run time  axial load\tstrain\n", " ", ["run time", "axial load", "strain"], 0),
        ("% Model: beam.mph\n% Nodes: 12\n% time (s)  load (kN)  strain [-]\n", "   ", WITH_UNITS, 1),
        ("# beam test of the north span\n#------\n# time load strain\n", " ", NAMES, 1),
        ("# beam test results\ntime load strain\n", " ", NAMES, 1),
        ("# beam test results\nm s y\n", " ", ["m", "s", "y"], 1),
        ("# time load strain\n# written on 2 May\n", " ", NAMES, 1),
        ("# beam test of the north span\n", " ", None, 1),
        ("Mach = 0.1  Re = 1.0 e 6\n\n time load strain\n ---- ---- ------\n", " ", NAMES, 1),
        ("b1 = 1 100 2.1E2 1.2E1\nb2 = 1 0.7 5.4E1 1.0E1\n\nData: time load strain\n", " ", NAMES, 1),
        ('"report"\n("time" "load" "strain")\n', " ", NAMES, 1),
        ("12 3\n", " ", None, 1),
        ("# time load strain\n", "\t", NAMES, 0),
        ("time\t\tload\tstrain\n", "\t", NAMES, 0),
        ("Beam test results\ntime\tload\tstrain\n", "\t", NAMES, 1),
        ("Source,Site,Lat,Lon,Height\nrig,7,51.5,0.1,30\ntime,load,strain\n", ",", NAMES, 1),
        ("Source,Site,Lat\nrig,7,51.5\ntime,load,strain\n", ",", NAMES, 1),
        ("Rate,100\nGain,5\n" * 5 + "time,load,strain\n[Data]\n", ",", NAMES, 1),
        ("Inputs,Inputs,Output\ntime,load,strain\n", ",", NAMES, 1),
        ("# a note\n" * 300 + "time,load,strain\n", ",", NAMES, 1),
        ("time,load,strain\n(s),(kN),(ppm)\n", ",", NAMES, 1),
        ("time,load,strain\n\n[s],[kN],[-]\n", ",", NAMES, 1),
        ("time,load,strain\ns,N/mm²,1\n", ",", NAMES, 1),
        ("time,load,strain\n,kN,\n", ",", NAMES, 1),
        ("time,load,strain\nseconds,kilonewtons,microstrain\n", ",", NAMES, 1),
        ("# time load strain\n# s kN %\n", " ", NAMES, 1),
        ("TOA5,north,CR1000,1234\ntime,load,strain\nTS,Volts,Deg C\n,Smp,Avg\n", ",", NAMES, 2),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_the_header_is_the_line_of_names_above_the_rows(read, above, separator, names, notices):
    table = read(above + body(separator))
    assert (table.names, len(table.notes)) == (names, notices)
    np.testing.assert_array_equal(table.matrix(range(table.width)), VALUES)


@pytest.mark.parametrize("table", [CSV, LABELLED], ids=["numbers", "labelled"])
@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize(
    "below",
    [
        "\nt: seconds since the start\nMade by the lab,2019-2024\n",
        "Source: the lab\n",
        "# 12 rows\n",
        "END\n",
        "END,,\n",
        '\n"t: seconds\nsince the start"\n',
        "Loop time of 1.23 on 4 procs\n",
        "\nx,y\n1,2\n3,4\n",
    ],
)
def test_text_below_the_rows_is_skipped_with_a_notice(read, table, separator, below):
    found = read((table + below).replace(",", separator))
    assert (len(found), found.width) == (12, 3)
    [note] = found.notes
    assert re.match(rf"Skipped \d lines? below the data, from line {14 + below.startswith(chr(10))}:", note)


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        (LABELLED + "\nd,,\n", ["label", "load", "y"], 13),
        ("label,load,y\nd,,\n" + LABELLED[13:], ["label", "load", "y"], 13),
        (",size,colour\n0,big,red\n1,small,red\n2,big,blue\n", ["", "size", "colour"], 3),
        ("tag,mood\n#fun,good\nwork,bad\nhome,good\n#rest,good\n", ["tag", "mood"], 4),
        ("#ff0000,1\n#00ff00,2\n#0000ff,3\n", None, 3),
        ("2024-01-13,$5\n2024-01-14,$6\n2024-01-15,$7\n", None, 3),
        ("item,2024-01-01,2024-02-01\npen,1,2\nink,3,4\n", ["item", "2024-01-01", "2024-02-01"], 2),
        ("Rate,100\nGain,5\n\nname,y\na,1\nb,2\na,3\nb,4\nc,5\n", ["name", "y"], 5),
        ("doors,seats,y\n" + "2,4,a\nmore,more,b\n4,2,a\n2,2,b\n" * 3 + "more,more,b\n", CAR, 13),
        ("phone\ty\n020 7946 0001\t1\n020 7946 0002\t2\n", ["phone", "y"], 2),
        ("1 234,5\t1\n2 345,5\t2\n", None, 2),
        ("a b y\n1 2 3\n4 5 \n6 7 8\n", ["a", "b", "y"], 3),
        ("a    b    y\n1    2    3\n4    5\n6    7    8\n", ["a", "b", "y"], 3),
        ("0,15,$97.44,849.53\n49,20,$9.51,889.49\n7,83,$20.66,582.98\n", None, 3),
        ("ann,NA\nbob,23.72\ncy,129\ndi,155.54\n", None, 4),
        ("278.71,green,\n47.82,red,1\n417.66,blue,2\n808.03,red,3\n", None, 4),
        ("ann,1,2,\nbob,3,4,u\ncy,5,6,v\ndi,7,8,u\n", None, 4),
        ("c,\nb,1\na,2\nb,3\nc,4\n", None, 5),
        ("Rate,100\nGain,5\n\nkind,y\n" + PAIRS, ["kind", "y"], 12),
        ("kind,y,note\na,u,bent\n" + PAIRS, ["kind", "y", "note"], 13),
        ("time load strain note\n1 2 3 slipped\n" + body(" "), [*NAMES, "note"], 13),
        ("time load strain note\n" + body(" ") + "1 2 3 slipped\n", [*NAMES, "note"], 13),
        ("label load y\na 1 2\nb 3 4\nc\na 5 6\nb 7 8\n", ["label", "load", "y"], 5),
        ("a b y\n1 2 3\n# restart\n6 7 8\n", ["a", "b", "y"], 2),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_rows_that_look_unusual_are_kept(read, text, names, rows):
    table = read(text)
    assert (table.names, len(table)) == (names, rows)


def test_marks_of_missing_values_are_neither_units_nor_notes(read):
    table = read("time,load,strain\n-,-,-\n" + body() + "-,none,5\n", missing=MissingMarks(("-", "none")))
    assert (len(table), table.notes) == (14, ())


def test_spaces_split_what_a_tab_or_a_decimal_comma_leaves_together(read):
    table = read("".join(f'{n}.0   8   {"?" if n == 3 else 130}  1\t"ford pinto {n}"\n' for n in range(9)))
    assert (table.names, table.width, table.labels(4)[2]) == (None, 5, "ford pinto 2")
    np.testing.assert_array_equal(table.numbers(2)[2:5], [130, np.nan, 130])
    np.testing.assert_array_equal(read(CSV.replace(",", " ").replace(".", ",")).matrix(range(3)), VALUES)


def test_a_short_row_is_pointed_out(read):
    assert "too few cells, such as line 14" in read(CSV + "1,2\n" + body()).notes[0]


@pytest.mark.parametrize(
    ("text", "advice", "hints", "rows"),
    [
        ("run time axial load strain\n" + body(" "), "5 names .* --skip-rows 1", {"skip_rows": 1}, 12),
        ("time,load\n" + body(), "2 names on line 1 but 3 values .* --skip-rows 1", {"skip_rows": 1}, 12),
        ("time,load,strain,note\n" + body(), "4 names .* --header", {"header": True}, 12),
        ("time load strain note\n" + body(" "), "4 names .* --header", {"header": True}, 12),
        ("t     x   y     note\n" + body("   "), "4 names .* --header", {"header": True}, 12),
        ("kind,y,note\n" + PAIRS, "3 names .* --header", {"header": True}, 12),
        (SITE + PAIRS, "5 names on line 1 but 2 values on line 3.* --skip-rows 2", {"skip_rows": 2}, 12),
        (body(" ") + "1.5 3.5\n" + body(" "), "line 13.* --sep space", {"separator": " "}, 25),
        ("label,load,y\n" + UNIQUE + "\nTook,some,time\n", "--skip-footer 1", {"skip_footer": 1}, 12),
        ("Operator,Smith\nDate,2024-01-01\n\n" + "a,1\nb,2\n" * 6, "--skip-rows 2", {"skip_rows": 2}, 12),
        ("Lat,Lon,Height\n51.5,0.1,30\n" + CSV, "line 3.* --skip-rows 2", {"skip_rows": 2}, 12),
        ("Rate,100\n" * 300 + CSV, "line 301.* --skip-rows 300", {"skip_rows": 300}, 12),
        ('"An open title\n' + CSV, "quote left open .* --skip-rows 1", {"skip_rows": 1}, 12),
        (CSV + "Peak,5,500\n\nSource: us\n", "line 14.* --skip-footer 3", {"skip_footer": 3}, 12),
        (CSV + "1,2,3,4\n", "line 14: expected 3 values.* --skip-footer 1", {"skip_footer": 1}, 12),
        (LABELLED + "Total,1,1\n", "totals.* --skip-footer 0", {"skip_footer": 0}, 13),
        ("1  2\tford\n3  4\tford pinto\n5  6\tvw\n7  8\tvw bus\n", "--sep tab", {"separator": "\t"}, 3),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_refusal_names_the_flag_that_mends_it(read, text, advice, hints, rows):
    with pytest.raises(ValueError, match=advice):
        read(text).matrix([1, 0])
    assert len(read(text, **hints)) == rows


@pytest.mark.parametrize(
    ("text", "flag", "hints", "names"),
    [
        ("Beam test results\n\n" + body(" "), "--skip-rows 2", {"skip_rows": 2}, None),
        ("Rate,100\nGain,5\n\n" + "a,1\nb,2\n" * 6, "--skip-rows 3", {"skip_rows": 3}, None),
        (SITE + LABELLED[13:], "--skip-rows 2", {"skip_rows": 2}, None),
        ("First title\nkind y\n" + PAIRS.replace(",", " "), "--skip-rows 1", {"skip_rows": 1}, ["kind", "y"]),
        ("".join(f"{'ab'[n % 2]},n{n}\n" for n in range(12)), "--no-header", {"header": False}, None),
        (UNIQUE.replace("n0,0,u", "n0,0,"), "--skip-rows 0", {"skip_rows": 0}, None),
        (
            "n,1.5,2.5,3.5\n" + "".join(f"n{n},9,{n},1\n" for n in range(11)),
            "--no-header",
            {"header": False},
            None,
        ),
        (
            "id,y\n\n" + "".join(f"n{n},m{n}\n" for n in range(12)),
            "--skip-rows 0",
            {"skip_rows": 0},
            ["id", "y"],
        ),
        (LABELLED + "Done,,\n", "--skip-footer 1", {"skip_footer": 1}, ["label", "load", "y"]),
        ("kind,y\n" + PAIRS + "\nMade by,the lab\n", "--skip-footer 1", {"skip_footer": 1}, ["kind", "y"]),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_notice_says_what_was_assumed_and_the_flag_that_changes_it(read, text, flag, hints, names):
    assert any("taken" in note and flag in note for note in read(text).notes)
    table = read(text, **hints)
    assert (table.names, len(table)) == (names, 12)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("kind,y\n" + PAIRS, ["y"]),
        ("Results,,\n,,\n" + LABELLED, []),
        ('"time\n(s)",load,strain\n' + body(), []),
        ("time,load,strain\n\n" + body(), ["load"]),
        (LABELLED + "a,,\n", []),
    ],
)
def test_nothing_is_assumed_of_a_clear_layout(read, text, expected):
    assert not any("taken" in note for note in read(text, expected=expected).notes)


def test_a_line_of_text_among_the_rows_can_mark_missing_values(read):
    text = CSV + "sensor fault\n" + body()
    with pytest.raises(ValueError, match=r"line 14: .* --na"):
        read(text)
    table = read(text, missing=MissingMarks(("sensor fault",)))
    np.testing.assert_array_equal(table.numbers(0), [*VALUES[:, 0], np.nan, *VALUES[:, 0]])


@pytest.mark.parametrize(
    ("row", "separator"),
    [("sensor fault", ","), ("time,load,strain", ","), ("1.5 3.5", " "), ("1.5           3.5", "  ")],
)
def test_a_malformed_row_inside_the_block_is_refused(read, row, separator):
    with pytest.raises(ValueError, match="line 14"):
        read(CSV.replace(",", separator) + row + "\n" + body(separator)).numbers(0)


def test_short_rows_between_spaces_that_are_clear(read):
    remarks = read("time load strain note\n" + body(" ") + "1 2 3 slipped\n" + body(" "))
    np.testing.assert_array_equal(remarks.matrix(range(3)), np.vstack([VALUES, [1, 2, 3], VALUES]))
    cut_off = read(CSV.replace(",", " ") + "6.0 12.")
    np.testing.assert_array_equal(cut_off.numbers(2), [*VALUES[:, 2], np.nan])
    assert "line 14" in cut_off.notes[0]


def test_a_doubtful_header_has_a_notice(read):
    assert "pass --no-header" in read("oops,2.5,3.5\n" + body()).notes[0]
    assert read("oops,2.5,3.5\n" + body(), header=True).notes == read(CSV).notes == ()
    labels = "red,yes\nblue,no\n" * 6
    assert "looks like names" in read("colour,sold\n" + labels, header=False).notes[0]
    assert read(labels, header=False).notes == ()


def test_the_user_overrules_a_guess(read):
    assert read("# time,load,strain\n" + body(), header=False).names is None
    with pytest.raises(ValueError, match=r"line 1, column 1: .* --skip-rows 1"):
        read(CSV, header=False).numbers(0)
    text = "time,load,strain\nticks,stones,parts\n" + body()
    assert read(text).names == ["ticks", "stones", "parts"]
    assert read(text, skip_rows=0).names == read(text, expected=["load"]).names == NAMES
    assert len(read(LABELLED + "Le Havre,,\n")) == 12
    assert len(read(LABELLED + "Le Havre,,\n", skip_footer=0)) == 13
    assert read(CSV.replace(",", ":"), separator=":").names == NAMES
    assert read("Température\n".encode("cp1252") + CSV.encode(), skip_rows=1).place(0) == "line 3"
    with pytest.raises(ValueError, match="no lines besides those that --skip-rows"):
        read(CSV, skip_rows=10, skip_footer=3)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("below", "hints"),
    [
        ("\nt: seconds\nMade by us, 2019\n", {}),
        (f"Total,{VALUES[:, 1].sum() * 40:.2f},\n", {}),
        (f"Average,{VALUES[:, 1].mean():.2f},\n", {}),
        ("1,2,3\n" * 150, {"skip_rows": 1, "skip_footer": 150}),
    ],
    ids=["legend", "totals", "means", "flags"],
)
def test_chunks_and_long_files_leave_out_the_same_lines(read, tmp_path, monkeypatch, pack, below, hints):
    monkeypatch.setattr(table_file, "CHUNK_BYTES", 500)
    monkeypatch.setattr(line_blocks, "HEAD_BYTES", 3000)
    whole = read(pack(("Title\ntime,load,strain\n" + body() * 40 + below).encode()), **hints)
    chunks = list(read_chunks(str(tmp_path / "data.csv"), LayoutHints(**hints), USUAL_MISSING_MARKS))
    assert len(chunks) > 2
    for tables in ([whole], chunks):
        values = np.vstack([table.matrix(range(3)) for table in tables])
        np.testing.assert_array_equal(values, np.tile(VALUES, (40, 1)))
    assert [note for chunk in chunks for note in chunk.notes] == list(whole.notes)


def test_the_first_chunk_of_wide_rows_reaches_past_the_lines_above_them(read, tmp_path, monkeypatch):
    monkeypatch.setattr(table_file, "CHUNK_BYTES", 20_000)
    whole = read("# a note\n" * 50 + ("1.5," * 60 + "2\n") * 300)
    chunks = list(read_chunks(str(tmp_path / "data.csv"), LayoutHints(), USUAL_MISSING_MARKS))
    assert (len(chunks) > 1, sum(map(len, chunks)), chunks[0].width) == (True, len(whole), 61)


def test_a_gzipped_table_that_is_cut_short(read):
    with pytest.raises(ValueError, match=r"data\.csv is cut short"):
        read(gzip.compress(CSV.encode())[:-9])


ARFF = """% Notes, with commas
@RELATION 'two words'
@ATTRIBUTE 'sepal length' REAL
@attribute name string
@attribute class{1,2}

@DATA
% Iris's rows
1.5, 'it\\'s 5%, or so',1
?,"b c",2
2,o'neil,1 % a remark
%
"""


def test_arff(read):
    table = read(ARFF)
    assert (table.names, table.place(0)) == (["sepal length", "name", "class"], "line 9")
    np.testing.assert_array_equal(table.numbers(0), [1.5, np.nan, 2])
    assert table.labels(1).tolist() == ["it's 5%, or so", "b c", "o'neil"]
    assert (table.holds_numbers(2), table.labels(2).tolist()) == (False, ["1", "2", "1"])
    for text, message in [
        (ARFF + "1,a,1,1\n", "line 13: expected 3 values, got 4"),
        (ARFF + "{0 1.5}\n", "is sparse ARFF"),
        (ARFF.partition("@DATA")[0], "no line that says @data"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(text)


def test_the_reference_data_of_nist(reference_data):
    paths = sorted((reference_data / "nist").glob("*.dat"))
    assert len(paths) == 27
    for path in paths:
        [table] = read_chunks(str(path), LayoutHints(), USUAL_MISSING_MARKS, whole=True)
        assert table.names[0] == "y"
        np.testing.assert_allclose(table.matrix(range(table.width)), np.loadtxt(path, skiprows=60))
