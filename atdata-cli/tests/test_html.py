import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from numpy.typing import NDArray
from PIL import Image

import atdata
from support.http_server import FileServer


@atdata.packable
class Digit:
    image: NDArray[np.uint8]
    label: int


class Page(HTMLParser):
    def __init__(self, data):
        super().__init__()
        self.tags, self.text, self.pictures, self.html = [], "", [], data._repr_html_()
        self.feed(self.html.partition("</style>")[2])

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "img":
            source = dict(attributes)["src"].removeprefix("data:image/png;base64,")
            self.pictures.append(Image.open(io.BytesIO(base64.b64decode(source))))

    def handle_data(self, data):
        self.text += data + "|"


@pytest.fixture
def digits(tmp_path):
    samples = [Digit(np.full((8, 8), n, np.uint8), 7000 + n) for n in range(30)]
    return atdata.write_dataset({"train": samples[:20], "test": samples[20:]}, tmp_path, max_shard_samples=10)


def test_a_dataset_shows_its_schema_and_first_rows(digits):
    page = Page(digits["train"])
    for part in ("Dataset[Digit]", "20 samples, 2 shards", "image|array[uint8]", "label|int", "7004"):
        assert part in page.text
    assert "7005" not in page.text
    assert [picture.getpixel((0, 0))[0] for picture in page.pictures] == [0, 1, 2, 3, 4]


def test_a_dataset_dict_shows_each_split(digits):
    text = Page(digits).text
    assert "train| |20 samples" in text and "test| |10 samples" in text and "7020" in text


def test_a_view_shows_its_own_rows(digits):
    text = Page(digits["train"][12:14].map(lambda s: s.label + 1000)).text
    assert "2 samples" in text and "8012" in text and "8014" not in text


def test_data_stays_text(tmp_path):
    markup = "<img src=x onerror=alert(1)></td><script>alert(1)</script>&amp;"
    samples = [{markup: markup, "nested": {markup: [markup]}, "codes": "\x1b[2J\u202e"}]
    dataset = atdata.write_dataset(samples, tmp_path / "<b>bold")["train"]
    for page in Page(dataset), Page(atdata.DatasetDict({markup: dataset})):
        assert not {"img", "script"} & set(page.tags) and page.tags.count("b") <= 2
        assert markup in page.text and r"\x1b[2J\u202e" in page.text


def jpeg():
    out = io.BytesIO()
    Image.new("RGB", (800, 400), "red").save(out, "JPEG")
    return out.getvalue()


def red(dtype, top):
    return np.broadcast_to(np.array([top, 0, 0], dtype), (400, 800, 3))


@pytest.mark.parametrize(
    "make",
    [
        jpeg,
        lambda: Image.new("RGB", (800, 400), "red"),
        lambda: red(np.uint8, 255),
        lambda: red(np.float32, 1).transpose(2, 0, 1),
    ],
)
def test_pictures_get_thumbnails(digits, make):
    [picture] = Page(digits["test"][:1].map(lambda s: {"picture": make()})).pictures
    assert picture.size == (96, 48) and picture.getpixel((5, 5))[0] > 250 and picture.getpixel((5, 5))[1] < 5


@pytest.mark.parametrize(
    "value", [jpeg()[:700], b"no picture at all, just bytes", np.ones(99), np.ones((3, 4))]
)
def test_what_is_no_picture_is_described(digits, value):
    page = Page(digits["test"][:1].map(lambda s: {"value": value}))
    assert not page.pictures and ("bytes>" in page.text or "float64[" in page.text)


def test_huge_samples_give_a_small_page(digits):
    wide = {"text": "x" * 10**7, "list": [[0] * 10**4] * 10**4} | {f"f{n}": n for n in range(5000)}
    page = Page(digits["train"].map(lambda s: wide))
    assert len(page.html) < 20_000 and "4,962 more fields not shown" in page.text


def test_damage_is_shown_beside_the_schema(digits, tmp_path):
    (tmp_path / "test-000000.tar").write_bytes(b"")
    text = Page(atdata.load_dataset(tmp_path)).text
    assert "ShardError" in text and "7000" in text and text.count("label|int") == 2


def test_a_filter_that_keeps_nothing_is_not_followed_to_the_end(tmp_path):
    seen = []
    dataset = atdata.write_dataset(({"n": n} for n in range(15_000)), tmp_path)["train"]
    assert "keeps 0 of the first" in Page(dataset.filter(seen.append)).text and len(seen) < 11_000


def test_only_the_first_shard_is_fetched(digits, tmp_path):
    with FileServer(tmp_path) as server:
        assert "20 samples" in Page(atdata.load_dataset(f"{server.url}/", split="train")).text
        assert not any(request.path[1:] == "train-000001.tar" for request in server.requests if request.sent)


def test_show_gives_that_many_samples_with_pictures_and_class_names(tmp_path):
    for n in range(12):
        (folder := tmp_path / "photos" / ("cat", "dog")[n % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 9), (n, 0, 0)).save(folder / f"{n}.png")
    ds = atdata.convert(tmp_path / "photos", tmp_path / "pets", num_workers=0)["train"]
    html = ds.show(8)._repr_html_()
    assert (html.count("<img"), html.count("cat (0)"), html.count("dog (1)")) == (8, 6, 2)
    assert ds.show(50)._repr_html_().count("<img") == 12 and "<img" not in ds.show(0)._repr_html_()
    assert len(repr(ds.show(3)).splitlines()) == 4 and "label=0" in repr(ds.show(1))
    with pytest.raises(atdata.errors.ArgumentError, match="atdata view"):
        ds.show(1001)
