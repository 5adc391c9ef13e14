"""A record's edits are inflated only as far as sound ones could be."""

import base64
import json
import zlib

import pytest

import atdata
from atdata.errors import FormatError
from atdata_edit import _patch
from atdata_index_folder import FolderIndex


@pytest.mark.parametrize(("part", "most"), [("values", 100), ("rows", 8)])
def test_edits_that_inflate_past_their_limit_are_damage(tmp_path, monkeypatch, part, most):
    monkeypatch.setattr(_patch, "LARGEST", 100)
    ds = atdata.write_dataset([{"n": 0}, {"n": 1}], tmp_path / "data")["train"]
    index = FolderIndex("team", tmp_path / "index")
    index.save("edited", ds.update({"000001": {"n": 5}}))
    assert atdata.load_dataset("@team/edited", split="train", index=index)[1].n == 5
    record = json.loads(index.read_record("edited", 1))
    patch = record["splits"]["train"]["shards"][0]["view"]["arguments"]["patches"]["n"]
    patch[part] = base64.b64encode(zlib.compress(bytes(most + 8))).decode()
    (tmp_path / "index" / "records" / "edited" / "1.json").write_text(json.dumps(record))
    with pytest.raises(FormatError, match=f"@team/edited@1 is damaged.*over {most} bytes"):
        atdata.load_dataset("@team/edited", index=FolderIndex("team", tmp_path / "index"))
