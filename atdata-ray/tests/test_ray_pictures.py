import numpy as np
import pytest

import atdata
from support.pictures import picture_folder

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]


def test_a_converted_picture_folder_goes_through_ray_and_back(cluster, tmp_path):
    pictures = picture_folder(tmp_path / "pictures")
    ds = atdata.convert(tmp_path / "pictures", tmp_path / "shards", engine="ray")["train"]
    blocks = atdata.ray.read(ds.shuffle(seed=0), block_size="6KB")
    rows = {int(row["image"][0, 0, 0]): row for row in blocks.take_all()}
    assert rows.keys() == pictures.keys()
    for shade, (pixels, name) in pictures.items():
        assert np.array_equal(rows[shade]["image"], pixels)
        assert rows[shade]["class_name"] == name

    atdata.ray.write(blocks, tmp_path / "again", ds.sample_type)
    again = atdata.load_dataset(tmp_path / "again", split="train")
    assert sorted(again, key=lambda sample: sample.path) == sorted(ds, key=lambda sample: sample.path)
