import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import atdata
from atdata.local import LocalIndex
from support.cloud import running_s3
from support.pictures import picture_folder
from support.tars import rows

pytestmark = pytest.mark.slow

RANK = """
import json, sys
import atdata

options, rank, state = json.loads(sys.argv[1])
ds = atdata.load_dataset("@local/odd", split="train", storage_options=options)
order = {"shuffle": True, "seed": 5, "window": "64KB", "rank": rank, "world_size": 2}
loader = atdata.torch.DataLoader(ds, 8, num_workers=2, **order)
loader.load_state_dict(state)
print(json.dumps([batch.number.tolist() for batch in loader]))
"""


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_a_saved_view_of_compressed_shards_on_s3_resumes_offline_on_two_ranks(compression, monkeypatch):
    with running_s3() as server:
        bucket = server.bucket()
        options = {"storage_options": bucket.options}
        url = f"{bucket.url}/rows"
        written = atdata.write_dataset(
            rows(900), url, compression=compression, max_shard_samples=250, **options
        )
        LocalIndex().save("odd", written["train"].filter(lambda row: row.number % 2).shuffle(seed=1))
        ds = atdata.load_dataset("@local/odd", split="train", cache=True, **options)
        order = {"seed": 5, "window": "64KB", "world_size": 2}
        unbroken = [[batch.number for batch in ds.shuffled(8, rank=rank, **order)] for rank in (0, 1)]
        iterator = ds.shuffled(8, rank=0, **order)
        assert [next(iterator).number for _ in range(11)] == unbroken[0][:11]
        state = iterator.state_dict()
    assert sorted(n for batches in unbroken for batch in batches for n in batch) == list(range(1, 900, 2))

    monkeypatch.setenv("ATDATA_OFFLINE", "1")
    for rank in (0, 1):
        given = json.dumps([{"endpoint_url": server.endpoint}, rank, state])
        output = subprocess.run(
            [sys.executable, "-c", RANK, given], stdout=subprocess.PIPE, check=True
        ).stdout
        assert json.loads(output) == unbroken[rank][11:]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_converted_picture_folder_trains_through_the_torch_loader(tmp_path, context):
    pictures = picture_folder(tmp_path / "pictures")
    ds = atdata.convert(tmp_path / "pictures", tmp_path / "shards")["train"]
    loader = atdata.torch.DataLoader(
        ds, 4, shuffle=True, seed=0, num_workers=2, multiprocessing_context=context
    )
    seen = {}
    for batch in loader:
        assert batch.image.dtype == torch.uint8
        seen |= {
            int(image[0, 0, 0]): (image, label)
            for image, label in zip(batch.image, batch.class_name, strict=True)
        }
    assert seen.keys() == pictures.keys()
    for shade, (image, label) in seen.items():
        assert np.array_equal(image, pictures[shade][0])
        assert label == pictures[shade][1]
