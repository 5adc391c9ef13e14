"""Parquet in a bucket, beside appended shards, under a team's name, through the torch loader."""

from collections import Counter
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import atdata
from atdata.torch import DataLoader
from atdata_index_folder import FolderIndex
from support.cloud import gcs_bucket, gcs_server, s3_bucket, s3_server  # noqa: F401
from support.documents import Document, tokens
from support.training_data import resumed, saved

COUNT = 90


@pytest.mark.parametrize("store", ["s3_bucket", "gcs_bucket"])
@pytest.mark.slow
def test_a_colleague_resumes_a_named_mixture_of_a_join_with_workers_on_other_ranks(
    store, request, tmp_path, monkeypatch
):
    bucket = request.getfixturevalue(store)
    options, url = {"storage_options": bucket.options}, bucket.url
    for start in (0, 50):
        some = [Document(tokens(n, n % 7 + 1), n, "a") for n in range(start, min(start + 50, COUNT))]
        tars = atdata.write_dataset(some, f"{url}/tars", append=True, **options)["train"]
    pq.write_table(pa.table({"score": [n / 2 for n in range(COUNT)]}), tmp_path / "scores.parquet")
    atdata.load_dataset(tmp_path / "scores.parquet", split="train").to_parquet(
        f"{url}/t/0.parquet", **options
    )
    both = atdata.join([tars, atdata.load_dataset(f"{url}/t/", split="train", **options)])
    mixed = atdata.mix([both[:30], both[30:]], [1, 1], 120, tag="part")
    team = FolderIndex("team", f"{url}/catalog", **options)
    team.save("mixed", mixed)

    first = DataLoader(mixed, atdata.Budget("ids", 30), True, seed=0, num_workers=2)
    batches = list(islice(first, 3))
    state = saved(first)

    monkeypatch.setenv("ATDATA_HOME", str(tmp_path / "colleague"))
    theirs = atdata.load_dataset("@team/mixed", split="train", index=team, cache=True)
    for rank in range(2):
        ranks = {"rank": rank, "world_size": 2, "num_workers": rank}
        batches += resumed(DataLoader(theirs, atdata.Budget("ids", 30), True, seed=0, **ranks), state)
    numbers = torch.cat([batch.number for batch in batches])
    assert Counter(numbers.tolist()) == Counter(range(COUNT)) + Counter(range(30))
    assert torch.cat([batch.score for batch in batches]).tolist() == (numbers / 2).tolist()
    assert torch.cat([batch.lengths("ids") for batch in batches]).tolist() == (numbers % 7 + 1).tolist()
