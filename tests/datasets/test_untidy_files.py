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
        (["Car survey", "", HEADER, *ROWS], "starts with 'Car survey'.*title"),
        (["Cars,,,,,,", *ROWS], "starts with 'Cars'.*title"),
        (["Cars, new and used, 1997", HEADER, *ROWS], "starts with 'Cars,new and used,1997'"),
        ([HEADER, "EUR,EUR,n,n,litres,-,-", *ROWS], r"labels '-'.*row 2 \('EUR,EUR.*units"),
        ([HEADER, "EUR,EUR,n,n,litres,-,", *ROWS], r"no label.*row 2 \('EUR,EUR.*units"),
        ([HEADER, ROWS[0][:-1], *ROWS[1:]], "labels 'unac'.*'unacc'.*row 2 .*Correct the label"),
        (ROWS, "no header row"),
        ([HEADER, "", *ROWS, "Total,,2592"], r"no label.*row 1731 \('Total,2592'"),
        ([HEADER, *(row.upper() for row in ROWS[:50]), *ROWS[50:]], "labels 'GOOD', 'UNACC'"),
        ([f"{'a,' * 40}{line}" for line in (HEADER, *ROWS)], "46 columns"),
        ([line.replace(",", ";") for line in (HEADER, *ROWS)], "0 columns.*with commas"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_row_in_the_way_is_named(tmp_path, lines, words):
    with pytest.raises(ms.DataError, match=words):
        load(tmp_path, lines)
