"""CBOR and JSON, beyond what the kit asks of any codec."""

import io
import json
import shutil
import tarfile
from typing import Annotated, Any

import cbor2
import pytest
from hypothesis import given
from hypothesis import strategies as st

import atdata
import atdata_codecs
from atdata_testing._samples import exactly

CODECS = {codec.name: codec for codec in atdata_codecs.atdata_codecs()}
TAGS = st.sampled_from(
    ["__atdata_bytes__", "__atdata_float__", "__atdata_pairs__", "__atdata__", "nan", "AA=="]
)
SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(-(2**63), 2**64 - 1), st.floats(), st.text(), st.binary(), TAGS
)
PLAIN = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TAGS | SCALARS, inner, max_size=2)
)


@atdata.packable
class Review:
    text: str
    stars: int


@atdata.packable
class Loose:
    value: Any


def shard_of(folder, members):
    with tarfile.open(path := folder / "data.tar", "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def payloads(dataset):
    with tarfile.open(dataset.shard_list[0]) as archive:
        return [archive.extractfile(member).read() for member in archive]


@given(name=st.sampled_from(list(CODECS)), data=PLAIN)
def test_any_plain_data_comes_back(name, data):
    assert exactly(CODECS[name].decode(CODECS[name].encode(data))) == exactly(data)


@given(data=PLAIN)
def test_json_is_always_standard(data):
    json.loads(CODECS["json"].encode(data).decode("utf-8"), parse_constant=pytest.fail)


@pytest.mark.parametrize(("codec", "loads"), [("json", json.loads), ("cbor", cbor2.loads)])
def test_other_programs_read_the_members(codec, loads, tmp_path):
    ds = atdata.write_dataset([Review("très bien", 5)], tmp_path, codec=codec)["train"]
    assert [loads(payload) for payload in payloads(ds)] == [{"text": "très bien", "stars": 5}]


@pytest.mark.parametrize("codec", CODECS)
def test_the_members_extension_chooses_the_codec(codec, tmp_path):
    samples = [Loose({1: b"x"}), Loose((float("inf"), None))]
    ds = atdata.write_dataset(samples, tmp_path / "set", codec=codec)["train"]
    bare = shutil.copy(ds.shard_list[0], tmp_path)
    assert list(atdata.Dataset[Loose](bare)) == samples
    assert list(atdata.Dataset(bare)) == [{"value": sample.value} for sample in samples]


def test_one_shard_may_mix_codecs(tmp_path):
    fields = {"text": "a", "stars": 1}
    members = {"0.json": json.dumps(fields).encode(), "1.cbor": cbor2.dumps(fields)}
    shard = shard_of(tmp_path, {**members, "2.msgpack": Review(**fields).packed})
    [batch] = atdata.Dataset[Review](shard).ordered(3)
    assert list(batch) == [Review("a", 1)] * 3


@pytest.mark.parametrize("codec", CODECS)
def test_the_deepest_value_that_is_accepted_comes_back(codec, tmp_path):
    value = None
    for _ in range(98):
        value = {(1,): value}
    ds = atdata.write_dataset([Loose(value)], tmp_path, codec=codec)["train"]
    assert ds[0].value == value


@pytest.mark.parametrize(
    "payload",
    [
        b'{"a": [1, 2.0, null, true], "1": "\\u00e9"}',
        b'{"score": NaN, "limit": -Infinity, "id": 123456789012345678901234567890}',
        b'\xef\xbb\xbf{"a": 1, "a": 2}\r\n',
        '{"é": 1}'.encode("utf-16"),
        b'{"__atdata_note": "x", "$bytes": "AA=="}',
        b"[1, 2]",
        b'"text"',
    ],
)
def test_an_ordinary_json_member_reads_as_it_does_in_the_core(payload, tmp_path):
    @atdata.packable
    class Both:
        plugin: Annotated[Any, atdata.Member("json")]
        core: Annotated[Any, atdata.Member("jsn")]

    [sample] = atdata.Dataset[Both](shard_of(tmp_path, {"0.json": payload, "0.jsn": payload}))
    assert exactly(sample.plugin) == exactly(sample.core) == exactly(json.loads(payload))


def test_cbor_as_other_programs_write_it(tmp_path):
    fields = {"text": "a", "stars": 1}
    members = {
        "0.cbor": b"\xd9\xd9\xf7" + cbor2.dumps(fields),
        "1.cbor": cbor2.dumps(fields, indefinite_containers=True),
        "2.cbor": cbor2.dumps(fields, canonical=True),
    }
    assert list(atdata.Dataset[Review](shard_of(tmp_path, members))) == [Review("a", 1)] * 3


def doubled(times):
    value = []
    for _ in range(times):
        value = [value, value]
    return cbor2.dumps({"value": value}, value_sharing=True)


@pytest.mark.parametrize(
    ("name", "payload", "cause"),
    [
        ("7.cbor", doubled(60), "CBOR tag 28"),
        ("7.cbor", b"\xd8\x23\x61.", "CBOR tag 35"),
        ("7.cbor", cbor2.dumps({"value": 1}) * 2, "8 bytes follow"),
        ("7.cbor", b"\x5b" + (1 << 40).to_bytes(8), "premature end"),
        ("7.cbor", b"\x81" * 100_000, "depth"),
        ("7.json", b"[" * 100_000, "nested too deeply"),
        ("7.json", b'{"value": {"__atdata_bytes__": "?"}}', "base64"),
        ("7.json", b'{"value": ', "Expecting value"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_member_is_named_with_its_cause(name, payload, cause, tmp_path):
    with pytest.raises(atdata.AtdataError, match=rf"data\.tar.*'7'.*{cause}"):
        list(atdata.Dataset[Loose](shard_of(tmp_path, {name: payload})))
