import datetime as dt
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pytest

import atdata
from atdata.errors import ArgumentError, NotInstalledError, UnsupportedError
from atdata.local import LocalIndex


def numbers(ds):
    return [row["n"] for row in ds]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("score > 0.9 AND lang = 'en'", lambda p: p.n in (93, 96, 99)),
        ("score > 0.985", lambda p: p.n in (7, 99)),  # In SQL, NaN is above all numbers.
        ("score IS NULL", lambda p: p.score is None),
        ("text LIKE 'post 5 %'", lambda p: p.n % 90 == 5),
        ('len(text) > 295 AND LENGTH("tags") = 2', lambda p: len(p.text) > 295 and len(p.tags) == 2),
        ("day >= DATE '2024-01-27'", lambda p: p.day.day >= 27),
        ("list_contains(tags, 'b')", lambda p: "b" in p.tags),
        ("meta.w > 48 OR ds.meta.w = 0", lambda p: p.n in (0, 97, 98, 99)),
        ("meta['w'] = 2", lambda p: p.n == 4),
        ("__key__ IN ('000003', '000051')", lambda p: p.n in (3, 51)),
        ("N > (SELECT avg(n) FROM ds) + 47 -- a note", lambda p: p.n > 96),
        ("lang IN (SELECT lang FROM ds AS b WHERE b.n = 4) AND n < 9", lambda p: p.n in (1, 4, 7)),
        ("false", lambda p: False),
    ],
)
@pytest.mark.parametrize("typed", [True, False])
def test_where_keeps_the_rows_that_python_would(ds, posts, condition, expected, typed):
    ds = ds if typed else ds.map(lambda row: dict(row.items()))
    assert numbers(ds.where(condition)) == [post.n for post in posts if expected(post)]
    assert (
        numbers(ds[::-1].filter(lambda row: row["n"] >= 0).where(condition))
        == numbers(ds.where(condition))[::-1]
    )


def test_parameters_stay_values(ds):
    assert len(ds.where("lang = $lang", lang="en' OR '1' = '1")) == 0
    assert numbers(ds.where("n IN $some AND n > $query", some=np.array([3, 4, 8]), query=np.int8(3))) == [
        4,
        8,
    ]
    assert len(ds.where("day = $day", day=dt.date(2024, 1, 2))) == 4


def test_small_fields_lengths_and_headers_read_no_sample(ds, pets, tmp_path):
    for shard in tmp_path.glob("p*/*.tar"):
        shard.write_bytes(bytes(shard.stat().st_size))
    assert len(ds.where("lang = 'de' AND len(text) > 250 AND meta.w < 40")) == 13
    with pytest.raises(atdata.ShardError, match=r"train-000000\.tar"):
        ds.where("text LIKE '%x'")
    assert pets.where("image.width > 16 AND label = 0").column("path") == ["cat/0.jpg", "cat/1.jpg"]
    assert pets.sql("SELECT image FROM ds LIMIT 1")["image"][0].as_py()["height"] == 16


def test_sql_gives_a_table(ds):
    table = ds.sql("SELECT lang, count(*) AS n FROM ds GROUP BY 1 ORDER BY 1")
    assert table.to_pydict() == {"lang": ["de", "en", "fr"], "n": [33, 34, 33]}
    assert ds.sql("SELECT count(*) FROM ds")[0][0].as_py() == 100
    assert ds.sql("FROM ds LIMIT 2").column_names == ds.column_names
    assert ds.sql("SELECT count(*) FROM ds a JOIN ds b USING (text)")[0][0].as_py() == 120
    assert ds.sql("SELECT m.w FROM (SELECT meta AS m FROM ds) LIMIT 2").to_pydict() == {"w": [0.0, 0.5]}
    assert ds[:0].sql("SELECT n, text FROM ds").num_rows == 0 == len(ds[:0].where("n > 1"))


def test_a_type_that_widens_late_is_followed(tmp_path):
    rows = [{"x": None if n < 20_000 else n if n < 40_000 else n + 0.5, "m": {"a": 1}} for n in range(40_002)]
    rows[-1] |= {"late": "here", "m": {"b": 2}}
    ds = atdata.write_dataset(rows, tmp_path, max_shard_samples=20_000)["train"]
    assert ds.sql("SELECT max(x), count(x), max(late), max(m.b) FROM ds").to_pylist()[0] == {
        "max(x)": 40_001.5, "count(x)": 20_002, "max(late)": "here", "max(m.b)": 2,
    }  # fmt: skip
    assert pa.table(ds).slice(40_001).to_pylist() == [rows[-1] | {"m": {"a": None, "b": 2}}]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("scor > 1", "no field 'scor'.*Did you mean 'score'"),
        ("mta.w > 1", "no field 'mta'.*Did you mean 'meta'"),
        ("meta.x > 1", "No sample has 'x' in its 'meta'"),
        ("n.x > 1", "has no fields"),
        ("n > > 1", "malformed at character 5, after 'n > '"),
        ("n > 'x'", "can't be run.*'x'"),
        ("n > $missing", "missing"),
        ("len(n) > 1", "text or a list"),
        ("true UNION SELECT 1", "one condition"),
        ("true LIMIT 1", "one condition"),
        ("true; SELECT 1", "one SELECT"),
        ("", "A query is a str"),
        ("x" * 2_000_000, "up to 1,048,576 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_query_names_the_field_or_the_place(ds, condition, message):
    with pytest.raises(ArgumentError, match=message):
        ds.where(condition)


def test_a_class_name_in_a_query_is_answered_with_its_number(pets):
    with pytest.raises(ArgumentError, match="the class 'dog' is the number 1"):
        pets.where("label = 'dog'")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM read_text('secret.csv')",
        "FROM 'secret.csv'",
        "FROM glob('*')",
        "COPY ds TO 'out.csv'",
        "ATTACH 'out.db'",
        "INSTALL httpfs",
        "LOAD httpfs",
        "SET enable_external_access = true",
        "FROM secret",
        "FROM query('FROM read_csv(''secret.csv'')')",
        "CREATE TABLE t AS SELECT 1",
        "FROM enable_logging()",
    ],
)
def test_a_query_touches_nothing_but_the_dataset(ds, tmp_path, monkeypatch, query):
    monkeypatch.chdir(tmp_path)
    Path("secret.csv").write_text("a\nhidden\n")
    secret = pa.table({"a": ["hidden"]})
    with pytest.raises(ArgumentError) as caught:
        ds.sql(query)
    assert secret["a"][0].as_py() not in str(caught.value) and not list(tmp_path.glob("out.*"))


def test_a_saved_view_holds_the_rows_and_tells_the_text(ds):
    LocalIndex().save("some", some := ds.where("random() < $share", share=0.5))
    assert numbers(atdata.load_dataset("@local/some", split="train")) == numbers(some)
    assert "where('random() < $share', share=0.5)" in LocalIndex().lineage("some")


def test_rows_are_not_chosen_by_a_random_value(ds):
    noisy = ds.map(lambda row: {"n": row.n, "x": random.random()})
    assert numbers(noisy.where("n < 2")) == [0, 1]
    with pytest.raises(UnsupportedError, match="'x' depends on what a function draws"):
        noisy.where("x > 0.5")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forked_children_each_see_their_own_dataset(ds):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: len(ds[:n].where("n >= 0")), range(1, 17))) == [*range(1, 17)]
    if (child := os.fork()) == 0:
        os._exit(len(ds.where("n < 7")))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_other_libraries_take_the_arrow_stream(ds, posts):
    assert pa.table(ds)["tags"].to_pylist() == [post.tags for post in posts]
    assert polars.DataFrame(ds)["n"].to_list() == [*range(100)]
    assert duckdb.sql("SELECT sum(n), max(meta.w) FROM ds").fetchall() == [(4950, 49.5)]


def test_the_stream_comes_a_batch_at_a_time(ds):
    calls = []
    large = ds.map(lambda row: calls.append(1) or {"data": bytes(1 << 20)})
    assert len(pa.RecordBatchReader.from_stream(large).read_next_batch()) < 50 > len(calls)


def test_without_duckdb_the_error_names_the_extra(ds, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(NotInstalledError, match="query"):
        ds.describe()
