"""What the server answers, without a browser."""

import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from playwright.sync_api import expect

import atdata
from support.http_server import FileServer
from support.media_files import jpeg, saved, shard, sound
from support.viewing import viewer

pytestmark = pytest.mark.slow


def bars_of(field):
    yield from (*field.get("values", ()), *field.get("bins", ()), *filter(None, [field.get("missing")]))
    for detail in field["details"]:
        yield from bars_of(detail)


def keys(answer):
    return [row["key"] for row in answer["rows"]]


def test_each_bar_s_condition_keeps_just_its_rows(client, load, named):
    odd = [
        {"select": n % 3, 'a "b"': f"{n % 2}'", "tiny": n * 1e-9, "gaps": None if n % 2 else {"x": n}}
        for n in range(40)
    ]
    for name in ("pets", "notes", named(odd).removeprefix("@local/")):
        dataset, fields = load(name), client.ask("statistics", name=f"@local/{name}")["fields"]
        for field in fields:
            bars = [bar for bar in bars_of(field) if bar["where"]]
            assert bars, field
            assert [len(dataset.where(bar["where"])) for bar in bars] == [bar["rows"] for bar in bars], field


@pytest.mark.parametrize("kind", ["mix", "interleave", "deep"])
def test_any_view_can_be_shuffled_and_its_python_gives_its_rows(
    client, load, named, folder, monkeypatch, kind
):
    monkeypatch.setenv("ATDATA_HOME", str(folder / "home"))
    view = notes = load("notes")
    for seed in range(40 * (kind == "deep")):
        view = view.shuffle(seed)[1:]
    if kind != "deep":
        view = getattr(atdata, kind)([notes[:20], notes[20:]], [1, 3], seed=0)
    name = named(view)
    for choice in ({"seed": 5}, {"where": "stars < 30", "sort": "text", "reverse": True}):
        answer = client.ask("rows", name=name, choice=choice, start=10)
        exec(answer["python"], scope := {})
        assert keys(answer) == scope["ds"].column("__key__")[10:58]


def test_ranges_of_a_file_are_served(client, named):
    file = sound("WAV")
    address = f"media?name={named([{'sound': file}])}&row=0&path=0&form=play"
    for wanted, part in (("10-19", file[10:20]), ("100-", file[100:]), ("-5", file[-5:]), ("0-999999", file)):
        assert client.request(address, headers={"Range": f"bytes={wanted}"})[::2] == (206, part)
    assert client.request(address, headers={"Range": f"bytes={len(file)}-"})[0] == 416
    assert client.request(address)[::2] == (200, file)


def test_pictures_of_any_form_are_drawn(client, named):
    deep = Image.fromarray(np.arange(400, dtype=np.uint16).reshape(20, 20) * 100)
    values = [
        saved(deep, "PNG"),
        saved(deep, "TIFF"),
        np.eye(20),
        np.zeros((3, 20, 20), "f"),
        {"bytes": jpeg(20, 20), "path": "a"},
    ]
    name = named([{f"v{n}": value for n, value in enumerate(values)}])
    assert {cell["kind"] for _, cell in client.ask("sample", name=name, row=0)["cells"]} == {"picture"}
    for place in range(len(values)):
        picture = Image.open(
            io.BytesIO(client.request(f"media?name={name}&row=0&path={place}&form=large")[2])
        )
        assert (picture.size, picture.mode) == ((20, 20), "RGB")


def test_a_broken_file_spoils_only_its_cell_in_parquet_and_after_an_edit(client, named, tmp_path):
    files = [{"bytes": jpeg()[:size], "path": "a.jpg"} for size in (None, 900)]
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["a", "b"]}}
    notes = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"image": files, "label": [0, 1]}, metadata=notes), tmp_path / "t.parquet")
    table = atdata.load_dataset(tmp_path / "t.parquet", split="train")
    for name in (named(table), named(table.update({"000000": {"label": 1}}))):
        broken = dict(client.ask("rows", name=name)["rows"][1]["cells"])
        assert (broken["image"]["kind"], broken["label"]["text"]) == ("picture", "b")
        assert [client.request(f"media?name={name}&row={n}&path=0&form=small")[0] for n in (0, 1)] == [
            200,
            400,
        ]


@pytest.mark.parametrize(
    "wrong", [{"start": -1}, {"count": 10**6}, {"split": "none"}, {"choice": {"sort": "no"}}, {"a": 1}]
)
def test_a_wrong_question_is_refused_in_words(client, wrong):
    assert len(client.refusal("rows", name="@local/notes", **wrong)) > 20


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_a_foreign_tar_is_shown_before_it_is_counted(tmp_path, suffix):
    path = shard(
        tmp_path / "a.tar", {f"k{n}.{name}": b"%d" % n for n in range(700) for name in ("txt", "cls")}
    )
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(path.read_bytes()))
    with viewer(tmp_path / f"a{suffix}") as own:
        first = own.ask("rows", start=1, count=2)
        assert (keys(first), first["total"], first["more"]) == (["k1", "k2"], None, True)
        assert own.ask("about")["splits"][0]["rows"] is None
        last = own.ask("rows", start=698)
        assert (keys(last), last["more"]) == (["k698", "k699"], False)
        assert own.ask("length")["rows"] == 700
        assert keys(own.ask("rows", choice={"where": "cls % 300 = 7", "sort": "cls", "reverse": True})) == [
            "k607",
            "k307",
            "k7",
        ]


def test_of_remote_shards_only_the_shown_samples_are_fetched(tmp_path):
    file = jpeg(300, 200)
    atdata.write_dataset(
        ({"image": file, "n": n} for n in range(400)), tmp_path / "set", max_shard_samples=150
    )
    each = sum(path.stat().st_size for path in tmp_path.glob("set/*.tar")) / 400
    with FileServer(tmp_path / "set") as server, viewer(f"{server.url}/") as own:
        assert not own.ask("about")["splits"][0]["costly"]
        rows = own.ask("rows", choice={"where": "n % 2 = 1"}, start=70, count=10)["rows"]
        assert own.ask("statistics", where="n % 2 = 1")["rows"] == 200
        assert {own.request(f"media?row={row['row']}&path=0&form=small")[0] for row in rows} == {200}
        assert sum(request.sent for request in server.requests if request.path.endswith(".tar")) <= 10 * each


def test_a_remote_foreign_tar_is_not_downloaded_for_its_first_page(tmp_path, page):
    file = jpeg(300, 200)
    path = shard(tmp_path / "a.tar", {f"{n}.jpg": file for n in range(3000)})
    with FileServer(tmp_path) as server, viewer(f"{server.url}/a.tar") as own:
        page.goto(own.url)
        expect(page.locator(".card")).to_have_count(50)
        expect(page.locator("#statistics")).to_contain_text("may download all")
        assert server.sent() < path.stat().st_size / 4
        page.get_by_text("Count all").click()
        expect(page.locator("#range")).to_contain_text("of 3,000")
