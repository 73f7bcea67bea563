"""Files as people save them give the clean file's result, or a message that says what to do."""

import gzip
import io
import weakref

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medagentrx import InputError
from medagentrx.guard import Validation
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.outcomes.tasks.regression import REGRESSION
from medagentrx.protocol.evidence.pieces import pack, unpack
from medagentrx.protocol.evidence.roles import fingerprint
from medagentrx.tables.alignment import Aligner, sorted_ids
from medagentrx.tables.reader import Upload, read_table
from medagentrx.tables.types import misfits, numbers_in
from medagentrx.tables.values import feature_of, ids_of, text_of
from tests import support
from tests.support import META, Site, better, cohort


def european(frame):
    return frame.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")


def as_r(frame, header_for_row_names):
    """As `write.csv` does or, with no header over the row names, `write.table(sep = ",")`."""
    frame = frame.set_axis([str(n + 1) for n in range(len(frame))])
    return frame.to_csv(quoting=2, index_label="" if header_for_row_names else False).replace(',""', ",NA")


def with_labels(frame, words):
    return frame.assign(y_true=[words[label] for label in frame["y_true"]]) if "y_true" in frame else frame


def spark(frame, path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    (path / ".part-0.snappy.parquet.crc").write_bytes(b"crc")
    for number, part in enumerate((frame[:0], frame[:70], frame[70:])):
        part.to_parquet(path / f"part-{number}.snappy.parquet", index=False)


def blank_rows(frame):
    head, first, *rest = frame.to_csv(index=False).splitlines()
    return "\n".join(["", head, first, "", "," * (frame.shape[1] - 1), "  ", *rest, "", ""])


TEXTS = {
    "csv with a pandas index": lambda f: f.to_csv(),
    "a pandas index saved twice": lambda f: f.reset_index(names="Unnamed: 0").to_csv(),
    "tsv": lambda f: f.to_csv(index=False, sep="\t"),
    "tsv with decimal commas": lambda f: f.to_csv(index=False, sep="\t", decimal=","),
    "bom and crlf": lambda f: "\ufeff" + f.to_csv(index=False, lineterminator="\r\n"),
    "cr alone": lambda f: f.to_csv(index=False, lineterminator="\r"),
    "european spreadsheet": lambda f: (
        f"\ufeffKohorte 2026, März{';' * (f.shape[1] - 1)}\r\n\r\n{european(f)};;\r\n"
    ),
    "a sep line": lambda f: "sep=;\n" + european(f),
    "a title": lambda f: "Scores, second run\n" + f.to_csv(index=False),
    "empty rows": blank_rows,
    "loose headers": lambda f: f.rename(columns=lambda name: f" {name.title()} ").to_csv(index=False),
    "spaces after commas": lambda f: f.to_csv(index=False).replace(",", ", "),
    "quotes after spaces": lambda f: f.to_csv(index=False, quoting=1).replace(",", ", "),
    "empty columns at the end": lambda f: f.to_csv(index=False).replace("\n", ",,\n"),
    "R write.csv": lambda f: as_r(f, True),
    "R write.table": lambda f: as_r(f, False),
    "TRUE and FALSE": lambda f: with_labels(f, ["FALSE", "TRUE"]).to_csv(index=False),
    "yes and no": lambda f: with_labels(f, ["No", "yes"]).to_csv(index=False),
    "1.0 and 0.0": lambda f: with_labels(f, [0.0, 1.0]).to_csv(index=False),
}
WRITERS = {
    **{name: lambda f, path, text=text: path.write_bytes(text(f).encode()) for name, text in TEXTS.items()},
    "gzip": lambda f, path: path.write_bytes(gzip.compress(f.to_csv(index=False).encode())),
    "parquet with row_id as index": lambda f, path: f.set_index("row_id").to_parquet(path),
    "parquet with categories and booleans": lambda f, path: (
        with_labels(f, [False, True]).astype({"row_id": "category"}).to_parquet(path)
    ),
    "polars parquet": lambda f, path: pl.from_pandas(f).write_parquet(path),
    "polars csv": lambda f, path: pl.from_pandas(f).write_csv(path),
    "spark parts": spark,
}


def evaluated(folder, save):
    """A look and a check in which every table that the product reads is saved one way."""
    locked, release, own, training = (cohort(150, seed, prefix) for seed, prefix in enumerate("rsvt"))
    for table in (locked, release, own, training):
        table["stage"] = pd.Series([1.0, 2.5, None] * 50)
    both = pd.concat([locked, release], ignore_index=True)
    site = Site(
        folder,
        locked,
        release=release,
        data={
            "forbid_overlap_on": ["patient_id"],
            "training_inclusion": {"field": "risk", "op": "gt", "value": -9.5},
        },
        performance={
            "subgroups": {"by": ["sex", "stage"], "max_drop": 0.5, "min_events": 2},
            "cumulative_drift": {"metric": "auroc", "max_drop_vs_anchor": 0.1},
        },
    )
    shared = {"previous": save(both[["row_id", "y_score"]], "p"), "anchor": save(support.worse(both), "a")}
    candidate, manifest = save(better(both), "c"), save(training, "m")
    given = Validation(save(better(own), "vc"), save(own, "vp"))
    site.guard(mode="exact", test_set=save(locked, "t"), **shared).submit(candidate, META, manifest, given)
    site.check(candidate, manifest=manifest, release_set=save(release, "r"), **shared)

    def unsalted(digest):
        data = (folder / "ledger.jsonl.evidence" / digest).read_bytes()
        return data[8 + 32 :] if data.startswith(b"salted:") else data

    entries = site.entries("look", "check")
    return [(each["observed"]["measurements"], {*map(unsalted, each["evidence"])}) for each in entries]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return evaluated(tmp_path_factory.mktemp("clean"), lambda frame, name: frame)


@pytest.mark.parametrize("way", WRITERS)
def test_every_table_gives_the_clean_result_however_it_was_saved(tmp_path, clean, way):
    def save(frame, name):
        WRITERS[way](frame, tmp_path / name)
        return tmp_path / name

    assert evaluated(tmp_path, save) == clean
    assert "stage=(missing)" in [each["subgroup"] for each in clean[0][0]]


def test_polars_frames_and_uploads_give_the_clean_result(tmp_path, clean):
    assert evaluated(tmp_path / "polars", lambda frame, name: pl.from_pandas(frame)) == clean
    assert evaluated(tmp_path / "upload", lambda frame, name: Upload(frame.to_parquet())) == clean


def table(source):
    return read_table(Upload(source.encode()) if isinstance(source, str) else source, "table")


def test_a_folder_partitioned_by_a_column_has_that_column(tmp_path):
    cohort(40).to_parquet(tmp_path / "parts", partition_cols=["sex"])
    parts = read_table(tmp_path / "parts", "table")
    assert text_of(parts, "sex").take(sorted_ids(parts)[1]).to_pylist() == cohort(40)["sex"].tolist()


def test_a_counting_index_named_row_id_survives_parquet():
    frame = pd.DataFrame({"y_score": [0.1, 0.2]}, index=pd.RangeIndex(5, 7, name="row_id"))
    assert ids_of(table(Upload(frame.to_parquet()))).to_pylist() == ["5", "6"]


def test_ids_that_look_alike_stay_distinct():
    ids = ["007", "7", "9007199254740992", "9007199254740993"]
    assert sorted_ids(table("row_id,y_true\n" + "".join(f"{each},1\n" for each in ids)))[0].to_pylist() == ids


@pytest.mark.parametrize(
    "source",
    [
        pa.table({"row_id": [123, 100000]}),
        pa.table({"row_id": [123.0, 100000.0]}),
        pa.table({"row_id": ["123", " 100000 "]}),
        pd.DataFrame({"row_id": [123, "100000"]}),
        "row_id\n123.0\n100000.0\n",
        "row_id\n123\n1e+05\n",
    ],
)
def test_an_id_is_the_same_as_integer_float_or_text(source):
    assert ids_of(table(source)).to_pylist() == ["123", "100000"]


def test_a_quoted_cell_may_hold_a_line_break():
    assert ids_of(table('row_id,note\na,"said ""no"",\nthen left"\nb,\n')).to_pylist() == ["a", "b"]


def test_whole_ids_lose_the_decimal_comma_that_a_spreadsheet_gave_them():
    assert ids_of(table("row_id;y_score\n1005,0;0,1\n7,00;0,2\n")).to_pylist() == ["1005", "7"]


def test_the_fingerprint_is_the_documented_one_in_code_point_order():
    frame = pd.DataFrame(
        {"row_id": ["é", "Z", "a", "10", "9", "\U0001f600", "\uffee"], "y_true": [0, 1, 1, 0, 1, 0, 1]}
    )
    assert fingerprint(table(frame), BINARY) == support.fingerprint(frame)
    frame["y_true"] = [0.1, 2.0, 1e-7, 1e22, -3.5, 1 / 3, 100.0]
    assert fingerprint(table(frame), REGRESSION) == support.fingerprint(frame)


@pytest.mark.parametrize("kind", [np.float16, np.float32])
def test_narrow_floats_give_the_result_of_float64(tmp_path, kind):
    locked = cohort(6000)
    scores = np.where(locked["risk"].rank() > 3000, 0.75, 0.25)
    site = Site(
        tmp_path, locked, criteria=[support.AUROC, {"metric": "ece", "test": "at_most", "value": 0.2}]
    )
    for values in (scores, scores.astype(kind)):
        site.guard().submit(support.scored(locked, values), META)
    wide, narrow = site.entries("look")
    assert wide["observed"] == narrow["observed"]


def workbook():
    openpyxl.Workbook().save(saved := io.BytesIO())
    return Upload(saved.getvalue())


SCORES = "row_id,y_score\n"
REFUSED = [
    (Upload((SCORES + "é,0.1\n").encode("cp1252")), "--encoding.*save it as `CSV UTF-8`"),
    (Upload((SCORES + "a,0.1\n" * 99 + "é,0.1\n").encode("cp1252")), "--encoding.*save it as `CSV UTF-8`"),
    (Upload(SCORES.encode("utf-16")), "--encoding.*save it as `CSV UTF-8`"),
    (Upload(SCORES.encode("utf-16-le")), "--encoding.*save it as `CSV UTF-8`"),
    (workbook(), "workbook whose sheets are all empty"),
    (Upload(workbook().data[:-99]), "not a whole workbook"),
    (Upload(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)), "not a whole workbook"),
    (Upload(cohort(9).to_parquet()[:-20]), "not a whole Parquet file"),
    (Upload(gzip.compress(SCORES.encode())[:-9]), "not a whole gzip file"),
    ("", "is empty"),
    (SCORES, "has no rows"),
    (SCORES + "\n\n", "has no rows"),
    (SCORES + "a,0.1\nb\n", "a row of 1 cells under a header of 2"),
    (SCORES + "a,0.1\n,0.2\nNA,0.3\n", r"2 rows whose `row_id` is missing, first data row 2 \(blank\)"),
    (
        SCORES + "a,0.1\nb,0.2\na,0.3\n",
        r"1 row whose `row_id` repeats an earlier one, first data row 3 \('a'\)",
    ),
    (SCORES + '"a\tb",0.1\n', "tab or a line break"),
    ('row_id,y_score,note\na,0.1,"5 ft\nb,0.2,\n', "Close each quote"),
    ('row_id,y_score,note\na,0.1,"5 ft\nb,0.2,\nc,0.3,"x"\n', "Close each quote, or"),
    (SCORES + "1.23457E+11,0.1\n", "rounded by a spreadsheet"),
    (pa.table({"row_id": [2.0**53], "y_score": [0.1]}), "too long for a float"),
    (SCORES + "a,0.1\nb,NaN\n", "1 row whose `y_score` is missing or not finite, first data row 2"),
    (SCORES + "a,inf\n", "not finite"),
    (SCORES + "a,0.1\nb,12%\n", r"is not a number, first data row 2 \('12%'\)"),
    (SCORES + "a,40\nb,41\nc,42\nd,43\n", "4 rows whose `y_score` is not a probability"),
    (SCORES + 'a,"1,000"\n', "may mark decimals or thousands"),
    ("row_id,p0,p1\na,0.9,0.1\n", "no column `y_score`; its 3 columns are row_id, p0, p1"),
    ("row_id,y_score,Y_Score\na,0.9,0.1\n", "2 columns named `y_score`"),
    ("row_id,y_score,y_score.1\na,0.9,0.1\n", "2 columns named `y_score`"),
    (Upload(pd.DataFrame({"row_id": ["a"], "y_score": [[0.9, 0.1]]}).to_parquet()), "keep column 1"),
]


@pytest.mark.parametrize(("source", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_is_unusable_or_ambiguous_gets_its_cause_and_fix(source, message):
    with pytest.raises(InputError, match=message):
        read = table(source)
        sorted_ids(read)
        BINARY.read_scores(read)


def test_a_label_that_is_neither_class_is_refused():
    with pytest.raises(InputError, match=r"2 rows whose `y_true` is not a label, first data row 2 \('2'\)"):
        BINARY.read_outcomes(table("row_id,y_true\na,1\nb,2\nc,\n"))


def test_lost_leading_zeros_are_named_as_the_cause():
    aligner = Aligner(pa.array(["007", "008", "100"], pa.large_string()), "locked set")
    with pytest.raises(InputError, match=r"lacks 2 of the 3 row ids.*Leading zeros"):
        aligner.rows_in(table(pa.table({"row_id": [7, 8, 100]})))
    with pytest.raises(InputError, match=r"lacks 1 .*Give a row for every id"):
        aligner.rows_in(table("row_id\n007\n100\n"))


TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), min_size=1)
QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@QUICK
@given(st.lists(st.none() | TEXT, min_size=1))
def test_text_comes_back_from_evidence_as_it_went_in(values):
    assert unpack(pack(pa.array(["cut off", *values], pa.large_string())[1:])).to_pylist() == values


@QUICK
@given(st.lists(st.text("abé01", min_size=1, max_size=70), min_size=1, unique=True), st.randoms())
def test_rows_are_found_in_any_order_and_among_others(ids, rng):
    ours = sorted(ids[: rng.choice([len(ids), rng.randint(1, len(ids))])])
    aligner = Aligner(pa.array(ours, pa.large_string()), "set")
    for _ in range(3):
        rng.shuffle(ids)
        assert [ids[place] for place in aligner.rows_in(table(pa.table({"row_id": ids})))] == ours


SAMPLES = [cohort(6).to_csv().encode(), european(cohort(6)).encode(), cohort(6).to_parquet(compression=None)]
PIECES = st.binary(max_size=4) | st.sampled_from(
    [b'"', b",", b";", b"\n", b"\r", b"\t", b"NA", b"e+99", b"\xff"]
)


@settings(QUICK, max_examples=500)
@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), PIECES), max_size=4),
    st.booleans(),
)
def test_any_damage_gives_a_value_or_an_input_error(data, edits, packed):
    for where, dropped, piece in edits:
        place = int(where * len(data))
        data = data[:place] + piece + data[place + (len(piece) if data.startswith(b"PAR1") else dropped) :]
    try:
        read = table(Upload(gzip.compress(data) if packed else data))
        columns = [sorted_ids(read)[0], BINARY.read_outcomes(read), BINARY.read_scores(read)]
        columns += [each(read, name) for name in read.columns for each in (text_of, feature_of)]
    except InputError as error:
        assert str(error).startswith("The table ")
    else:
        assert {len(unpack(pack(column))) for column in columns} == {read.rows}


@pytest.mark.parametrize("way", TEXTS)
def test_a_table_with_other_column_names_is_told_its_own_header(way):
    frame = pd.DataFrame({"id": ["a", "b", "c"], "risk": [0.1, 0.2, 0.3], "site": ["x", "y", "z"]})
    table = read_table(Upload(TEXTS[way](frame).encode()), "candidate")
    assert ([name.lower() for name in table.columns], table.rows) == (["id", "risk", "site"], 3)
    with pytest.raises(InputError, match=r"(?i)no column `row_id`; its 3 columns are id, risk, site"):
        table.column("row_id")


def test_a_released_column_is_freed_and_comes_back_the_same_though_its_file_changed(tmp_path):
    path, scores = tmp_path / "scores.parquet", np.random.default_rng(0).random(1000)
    pd.DataFrame({"y_score": scores}).to_parquet(path)
    table = read_table(path, "candidate")
    held = weakref.ref(table.column("y_score"))
    assert held() is not None
    table.release()
    assert held() is None
    pd.DataFrame({"y_score": 1 - scores}).to_parquet(path)
    assert np.array_equal(table.column("y_score"), scores)


@settings(max_examples=300, deadline=None)
@given(st.lists(st.none() | st.text("0123456789.-", max_size=25), min_size=1, max_size=3))
def test_plain_numbers_are_read_as_they_are_beside_other_text(cells):
    plain, mixed = (pa.array(each, pa.large_string()) for each in (cells, [*cells, "<5"]))
    np.testing.assert_array_equal(numbers_in(plain), numbers_in(mixed)[:-1])
    np.testing.assert_array_equal(misfits(plain), misfits(mixed)[:-1])


def test_parquet_text_that_is_no_utf_8_is_refused():
    data = pd.DataFrame({"row_id": ["abcd", "efgh"]}).to_parquet(compression=None, write_statistics=False)
    with pytest.raises(InputError, match="`row_id` that cannot be read"):
        sorted_ids(table(Upload(data.replace(b"abcd", b"ab\x80d"))))
