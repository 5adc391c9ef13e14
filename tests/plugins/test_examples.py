"""The packages under examples/plugins, installed by pip and found through their entry points."""

import json
import re

import pytest

import atdata
from support.installing import ROOT, copied, install, python, script

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples" / "plugins"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    return install(
        folder / "site", *(copied(path.parent, folder) for path in EXAMPLES.glob("*/pyproject.toml"))
    )


@pytest.fixture
def team(s3_bucket):
    """The environment of a team member, whose catalogue is in a bucket."""
    return {
        "ATDATA_TEAM_URL": f"{s3_bucket.url}/catalogue",
        "AWS_ENDPOINT_URL": s3_bucket.options["endpoint_url"],
        "AWS_ACCESS_KEY_ID": s3_bucket.options["key"],
        "AWS_SECRET_ACCESS_KEY": s3_bucket.options["secret"],
    }


def test_the_catalogue_saves_to_a_bucket_and_another_machine_loads_by_name(site, team, s3_bucket, tmp_path):
    [code] = re.findall(r"```python\n(.*?)```", (EXAMPLES / "team-catalogue/README.md").read_text(), re.S)
    (first := tmp_path / "first").mkdir()
    assert script(code, cwd=first, path=[site], **team).stdout == "DictSample({'text': 'good', 'stars': 5})\n"
    first.rename(second := tmp_path / "second")  # The local shards are no longer where they were.

    load = "import atdata; print(list(atdata.load_dataset('@team/reviews@1', split='train')))"
    done = script(load, cwd=second, path=[site], ATDATA_HOME=str(second / "home"), **team)
    assert (done.stdout, done.stderr) == ("[DictSample({'text': 'good', 'stars': 5})]\n", "")
    record = s3_bucket.server.client.get_object(Bucket=s3_bucket.name, Key="catalogue/records/reviews/1.json")
    assert list(json.load(record["Body"])["splits"]) == ["train"]


def test_the_catalogue_passes_the_kit_in_a_folder_and_in_a_bucket(site, team, s3_bucket, tmp_path):
    s3_bucket.server.require_minio()
    in_bucket = f"""
class TestInBucket(IndexTests):
    @pytest.fixture
    def index(self, tmp_path):
        return TeamIndex(f"{s3_bucket.url}/{{tmp_path.name}}")
"""
    own = (EXAMPLES / "team-catalogue/test_team_catalogue.py").read_text()
    (tmp_path / "test_kit.py").write_text(own + in_bucket)
    done = python("-m", "pytest", "-q", cwd=tmp_path, path=[site], PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **team)
    count = sum(name.startswith("test_") for name in dir(atdata.testing.IndexTests))
    assert f"{2 * count} passed" in done.stdout


def test_the_catalogue_without_a_location_says_what_to_set(site, tmp_path):
    done = script("import atdata; atdata.load_dataset('@team/x')", cwd=tmp_path, path=[site], check=False)
    assert "ArgumentError: '@team' has no location. Set ATDATA_TEAM_URL" in done.stderr


def test_without_the_plugin_the_prefix_is_unknown():
    with pytest.raises(KeyError, match=r"No index '@team'.*install its plugin"):
        atdata.load_dataset("@team/reviews")


def splits_of(names, site, folder, **variables):
    for name in names:
        (folder / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "logs" / name).write_bytes(bytes(1024))
    code = """
        import atdata, json
        found = atdata.load_dataset("logs/")
        print(json.dumps({s.partition("logs/")[2]: name for name in found for s in found[name].shard_list}))
    """
    done = script(code, cwd=folder, path=[site], check=False, **variables)
    return done.stderr or json.loads(done.stdout)


def test_dated_shards_go_to_train_or_test(site, tmp_path):
    expected = {
        "clicks-2024-05-31.tar": "train",
        "2024/5/31/part-0.tar": "train",
        "test-2023_12_01.tar": "train",
        "clicks-2024-06-01.tar": "test",
        "clicks_20240715.tar": "test",
        "val-0.tar": "validation",
        "val-20249999.tar": "validation",
    }
    assert splits_of(expected, site, tmp_path, ATDATA_CUTOFF="2024-06-01") == expected


def test_without_a_cut_off_the_usual_rules_apply(site, tmp_path):
    assert splits_of(["test-2023-12-01.tar"], site, tmp_path) == {"test-2023-12-01.tar": "test"}


@pytest.mark.parametrize(("cutoff", "said"), [("2024-06-01", "on both sides"), ("01/06/2024", "year first")])
def test_an_ambiguous_date_is_an_error(cutoff, said, site, tmp_path):
    assert said in splits_of(["2024-05-30-to-2024-06-02.tar"], site, tmp_path, ATDATA_CUTOFF=cutoff)
