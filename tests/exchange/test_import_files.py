"""Files as people save them give the clean file's runs, or a message that names the cause."""

import datetime
import math
import zipfile
from pathlib import Path

import openpyxl
import pytest

from labbook.exchange import sheets

CLEAN = "wd,name,dead\n0,café,0.5\n0.1,b,1234.25\n"
RUNS = [{"wd": 0, "name": "café", "dead": 0.5}, {"wd": 0.1, "name": "b", "dead": 1234.25}]
FORMS = {
    "decimal commas": "wd;name;dead\r\n0;café;0,5\r\n0,1;b;1.234,25\r\n",
    "quoted decimal commas": 'wd,name,dead\n0,café,"0,5"\n"0,1",b,"1234,25"\n',
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "titles": "sep=,\nDead\nResults; March, final\n\n" + CLEAN,
    "comments": "# wd, name, dead, and more\n" + CLEAN + "# the end\n",
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "case and spaces": ' WD , Name,DEAD \n 0 , "café", 0.5\n0.1 ,b\u00a0,1 234.25\n',
    "row numbers": ",wd,name,dead\n0,0,café,0.5\n1,0.1,b,1234.25\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "two files joined": CLEAN.replace("0.1,b", "wd,name,dead\n0.1,b"),
    "other spellings": "wd,name,dead\n0.0,café,5E-01\n1e-1,b,+1234.250\n",
    "full-width digits": CLEAN.replace("0.1", "０．１"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "percent": "wd,name,dead\n0%,café,0.5\n10%,b,1234.25\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_runs(bring, stored, form):
    bring(FORMS[form])
    assert stored() == RUNS
    assert bring(CLEAN, "--json").json["added"] == []


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_refused_until_it_is_named(bring, stored, encoding):
    assert "--encoding utf-16" in bring(CLEAN.encode(encoding), code=1).stderr
    bring(CLEAN.encode(encoding), "--encoding", encoding)
    assert stored() == RUNS


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,a,oops", 'line 4, column "dead": "oops" is not a number'),
        ("0,a,#DIV/0!", 'line 4, column "dead"'),
        ("0,a,1e999", "too large"),
        ("O.1,a,1", 'line 4, column "wd": "O.1" is not a number'),
        ("0,a,0,5", "line 4: the header has 3 cells and this row 4"),
        ("0,1", "line 4: the header has 3 cells and this row 2"),
        ('0,a,"0,5"', "decimal comma, but line 2 has a point"),
        ('"128,256",a,1', "could be 128.256 or 128256"),
        ('0,"two\nlines",1\n0,a,x', "line 6"),
        ('0,"open,1\n0,a,1', "line 4: this row is not valid CSV"),
        ("0,B,1", '"B" is spelt "b" on line 3'),
        ("0,\uff42,1", 'is spelt "b" on line 3'),
        ("0,a,50%", "lacks the % sign"),
        ("Total,,9", "sums up the others"),
        (",,9", "a sum or a note"),
        (",Measured in March,", "a sum or a note"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_imported(bring, book, rows, message):
    assert message in bring(CLEAN + rows, code=1).stderr
    assert not book.path.exists()


@pytest.mark.parametrize(
    ("content", "message", "code"),
    [
        ("", "is empty", 1),
        ("wd,dead\n", "no rows", 1),
        ("wd,WD,dead\n1,2,3", "both called", 1),
        ("wd,,dead\n1,2,3", "column 2 holds a value but has no name", 1),
        ("Title\nwd;deadd\n1;2", 'Did you mean "deadd"', 2),
    ],
)
def test_a_bad_header_is_named(bring, content, message, code):
    assert message in bring(content, code=code).stderr


def test_the_decimal_mark_can_be_stated(bring, stored):
    bring('steps,dead\n"20,000",1\n', "--decimal", "point")
    bring("steps;dead\n20,000;1,234\n", "--decimal", "comma")
    assert stored() == [{"steps": 20000, "dead": 1}, {"steps": 20, "dead": 1.234}]


def test_labels_are_never_guessed_to_be_numbers(bring, stored):
    bring("a,b,c,d,dead\n007,3e563,9f1c,10,1\n12,1e5,77a0,2,1\n5,2,1234,3,1\n", "--labels", "d")
    assert [[run[name] for name in "abcd"] for run in stored()] == [
        ["007", "3e563", "9f1c", "10"],
        ["12", "1e5", "77a0", "2"],
        ["5", "2", "1234", "3"],
    ]


def test_parameters_are_typed(bring, stored):
    said = bring("k,on,attack,n,dead\n8,TRUE,none,4.0,1\nfull,false,NA,N/A,1\n").stderr
    assert repr(stored()) == repr(
        [
            {"attack": "none", "k": 8, "n": 4, "on": True, "dead": 1.0},
            {"attack": "NA", "k": "full", "on": False, "dead": 1.0},
        ]
    )
    assert '"k" holds words among its numbers' in said


def test_nan_infinities_and_missing_stay_distinct(bring, stored):
    said = bring("n,dead\n1,NaN\n2,inf\n3,-Infinity\n4,\n5,N/A\n").stderr
    first, *others = (run.get("dead") for run in stored())
    assert math.isnan(first)
    assert others == [math.inf, -math.inf, None, None]
    assert '"dead" is missing on lines 5, 6' in said


def test_files_over_the_limits_are_refused(bring, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_ROWS", 1)
    assert "over the limit" in bring(CLEAN, code=1).stderr
    monkeypatch.setattr(sheets, "MAX_BYTES", 10)
    assert "MB, the limit" in bring(CLEAN, code=1).stderr


def workbook(*rows):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("March")
    for row in rows:
        sheet.append(row)
    return book, sheet


XLSX = ("import", "in.xlsx", "--backend", "ext", "--metrics", "dead")


def test_a_workbook_equals_its_csv(cli, bring):
    book, _ = workbook(["Title"], [], [None, "wd", "name", "dead"], [None, 0, "café", "0.5"])
    book["March"].append([None, 0.1, "b", 1234.25])
    book.save("in.xlsx")
    assert cli(*XLSX, "--json").json["runs"] == bring(CLEAN, "--json").json["runs"]


def test_merged_cells_padded_numbers_and_dates(cli, stored):
    day = datetime.date(2026, 3, 1)
    book, sheet = workbook(["wd", "tag", "day", "dead"], [0.1, 7, day, 1], [None, 12, day, 2])
    sheet.merge_cells("A2:A3")
    sheet["B2"].number_format = "000"
    book.save("in.xlsx")
    cli(*XLSX)
    assert stored() == [
        {"wd": 0.1, "tag": "007", "day": "2026-03-01", "dead": 1},
        {"wd": 0.1, "tag": "12", "day": "2026-03-01", "dead": 2},
    ]


def test_faulty_workbooks(cli):
    book, sheet = workbook(["wd", "dead"], [0, "=1+1"])
    book.save("in.xlsx")
    assert "cell B2: this formula has no stored value" in cli(*XLSX, code=1).stderr
    sheet["B2"] = 2
    book.copy_worksheet(sheet)
    book.save("in.xlsx")
    assert "Choose one with --sheet" in cli(*XLSX, code=2).stderr
    assert "1 added" in cli(*XLSX, "--sheet", "March").stdout
    Path("in.xlsx").write_bytes(Path("in.xlsx").read_bytes()[:500])
    assert "damaged" in cli(*XLSX, code=1).stderr


def save_with(rows="", after=""):
    """A workbook of one run, with XML that openpyxl could not write in reasonable time."""
    workbook(["wd", "dead"], [0, 1])[0].save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("in.xlsx", "w") as changed:
        for name in plain.namelist():
            xml = plain.read(name).decode()
            if name.endswith("sheet2.xml"):
                xml = xml.replace("</sheetData>", f"{rows}</sheetData>{after}")
            changed.writestr(name, xml)


@pytest.mark.parametrize(
    ("rows", "after"),
    [
        ("", '<mergeCells><mergeCell ref="D1:XFD1048576"/></mergeCells>'),
        ("", '<hyperlinks><hyperlink ref="D1:XFD1048576" location="A1"/></hyperlinks>'),
        ('<row r="5000"><c r="XFD5000" s="0"/></row>', ""),
    ],
)
def test_a_vast_empty_area_costs_nothing(cli, stored, rows, after):
    save_with(rows, after)
    cli(*XLSX)
    assert stored() == [{"wd": 0, "dead": 1}]


def test_a_computed_formula_gives_its_value_even_beyond_the_stated_size(cli, stored):
    save_with('<row r="3"><c r="A3"><v>1</v></c><c r="B3"><f>1+1</f><v>2</v></c></row>')
    cli(*XLSX)
    assert stored()[1] == {"wd": 1, "dead": 2}


def test_a_workbook_is_measured_by_what_it_unpacks_to(cli, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_BYTES", 100_000)
    monkeypatch.setattr(sheets, "MAX_CELLS", 10_000)
    book, sheet = workbook(["wd", "dead"], ["x" * 10_000, 0], *([None, n] for n in range(20)))
    sheet.merge_cells("A2:A22")
    book.save("in.xlsx")
    assert "MB, the limit" in cli(*XLSX, code=1).stderr
    workbook(["wd", "dead"], *(["x" * 10_000 + str(n), n] for n in range(20)))[0].save("in.xlsx")
    assert "MB, the limit" in cli(*XLSX, code=1).stderr
    save_with('<row r="3"><c r="XFD3"><v>1</v></c></row>')
    assert "over the limit" in cli(*XLSX, code=1).stderr
