"""A record that is sound JSON, but whose steps make no sense."""

import pytest

import atdata
from atdata.errors import FormatError
from atdata_index_folder import FolderIndex


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [
        ('"count":1', '"count":2'),
        ('"start":1', '"start":1.5'),
        ('"stop":null', '"stop":""'),
        ('"step":null', '"step":0'),
        ('"start":1', '"start":99'),
        ('"weights":[[', '"weights":[[0.5,'),
        ('"weights":[[2,1', '"weights":[[0,0'),
        ('"starts":[0', '"starts":[1'),
        ('"names":[0', '"names":[1'),
        ('"blocks":[1', '"blocks":[1180591620717411303424'),
        ('"constants":{"part":0}', '"constants":"x"'),
        ('"fields":["ids"]', '"fields":[null]'),
        ('"length":8', '"length":2199023255552'),
    ],
)
def test_a_damaged_step_is_an_error_that_says_so(tmp_path, sound, damaged):
    ds = atdata.write_dataset(({"ids": [n] * n} for n in range(6)), tmp_path / "ids")["train"]
    index = FolderIndex("team", tmp_path / "index")
    index.save("x", atdata.mix([ds.pack("ids", 8), ds[1:].pack("ids", 8)], [2, 1], tag="part"))
    record = tmp_path / "index/records/x/1.json"
    assert sound in record.read_text()
    record.write_text(record.read_text().replace(sound, damaged))
    with pytest.raises(FormatError, match="Restore the index"):
        list(atdata.load_dataset("@team/x", index=index, split="train"))


def test_the_cached_sizes_of_a_shard_do_not_serve_a_record_that_claims_more_samples(tmp_path):
    ds = atdata.write_dataset(({"ids": [n]} for n in range(6)), tmp_path / "ids")["train"]
    index = FolderIndex("team", tmp_path / "index")
    index.save("x", ds.pack("ids", 8))
    record = tmp_path / "index/records/x/1.json"
    record.write_text(record.read_text().replace('"samples":6', '"samples":7'))
    with pytest.raises(atdata.ShardError, match="should hold 7 samples"):
        list(atdata.load_dataset("@team/x", index=index, split="train"))
