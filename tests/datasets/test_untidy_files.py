"""Files as people and spreadsheets write them give the table, or a message with the cause."""

import pytest

import maxent_shift as ms

HEADER = "buying,maint,doors,persons,lug_boot,safety,class"
ROWS = [f"low,high,{n % 4},2,small,med,{('unacc', 'good')[n % 2]}" for n in range(1728)]


def load(folder, lines):
    (folder / "car.csv").write_text("\n".join(lines))
    return ms.datasets.load_uci("car", folder)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("end", ["", ",", " "])
@pytest.mark.parametrize("blank", ["", ",,,,,,", " , ,\t"])
def test_blank_rows_and_line_ends_are_skipped(tmp_path, blank, end):
    lines = [line + end for line in (HEADER, *ROWS)]
    X, y = load(tmp_path, [blank, *lines[:9], blank, blank, *lines[9:], blank])
    assert list(X) == HEADER.split(",")[:-1]
    assert X.doors.dtype == "int64"
    assert X.doors.tolist() == [0, 1, 2, 3] * 432
    assert y.tolist() == ["unacc", "good"] * 864


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["Car survey", "", HEADER, *ROWS], "'Car survey'.*title or units row"),
        ([HEADER, "EUR,EUR,n,n,litres,-,-", *ROWS], "'EUR,EUR.*title or units row"),
        (ROWS, "no header row"),
        ([HEADER, *ROWS, "Total,,2592"], "1 rows with no label"),
        ([HEADER, *(row.upper() for row in ROWS[:50]), *ROWS[50:]], "labels 'GOOD', 'UNACC'"),
        ([f"{'a,' * 40}{line}" for line in (HEADER, *ROWS)], "46 columns"),
    ],
    ids=["title", "units", "no header", "total", "labels", "another table"],
)
def test_a_row_in_the_way_is_named(tmp_path, lines, words):
    with pytest.raises(ms.DataError, match=words):
        load(tmp_path, lines)


@pytest.mark.parametrize("rows", [ROWS, [row.upper() for row in ROWS]], ids=["known", "unknown"])
@pytest.mark.parametrize(
    ("top", "words"),
    [
        (["Cars", HEADER], "a title row"),
        (["Cars,,,,,,", "", HEADER], "a title row"),
        (["Cars, new and used, 1997", HEADER], "a title row"),
        (["Cars,,,,,,"], "a title row"),
        ([HEADER, "EUR,EUR,n,n,litres,-,"], "a units row"),
        ([HEADER, "EUR,,,,,,score"], "a units row"),
    ],
)
def test_titles_and_units_are_told_apart(tmp_path, top, words, rows):
    with pytest.raises(ms.DataError, match=f"seems to have {words}"):
        load(tmp_path, top + rows)
