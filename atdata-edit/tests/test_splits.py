import random
from collections import Counter

import pytest

import atdata
from atdata.errors import ArgumentError, UnsupportedError
from atdata.local import LocalIndex

GOLDEN = [
    [0, 8, 48, 50],
    [0, 7, 20, 21],
    [0, 13, 16, 42],
    [0, 6, 7, 20],
    [1, 2, 3, 7],
    [1, 3, 5, 9],
    [1, 2, 7, 17],
]


def rows(start, stop):
    for n in range(start, stop):
        chance = random.Random(n)
        yield {"n": n, "label": chance.choices("abcd", [70, 20, 9, 1])[0], "who": f"p{chance.randrange(150)}"}


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return atdata.write_dataset(rows(0, 2000), tmp_path_factory.mktemp("people"), max_shard_samples=700)[
        "train"
    ]


def numbers(ds):
    return list(map(int, ds.column("n")))


def check_whole(ds, parts):
    assert sorted(numbers(parts["train"]) + numbers(parts["test"])) == numbers(ds)


@pytest.mark.parametrize("size", [0.1, 0.333, 7, 1999])
def test_stratify_keeps_each_share_within_a_row(ds, size):
    parts = ds.train_test_split(size, stratify="label")
    check_whole(ds, parts)
    assert len(parts["test"]) == len(ds.train_test_split(size)["test"])
    test, share = Counter(parts["test"].column("label")), len(parts["test"]) / len(ds)
    assert all(abs(test[label] - share * count) < 1 for label, count in Counter(ds.column("label")).items())


@pytest.mark.parametrize("options", [{}, {"stratify": "label"}, {"stable": True}])
def test_a_group_stays_on_one_side(ds, options):
    parts = ds.train_test_split(0.2, group="who", **options)
    check_whole(ds, parts)
    assert not set(parts["train"].column("who")) & set(parts["test"].column("who"))
    assert abs(len(parts["test"]) - 400) < (150 if options.get("stable") else 8)


def test_a_stable_side_survives_edits_order_and_appends(ds, tmp_path):
    before = set(numbers(ds.train_test_split(0.2, stable=True)["test"]))
    atdata.write_dataset(ds, tmp_path)
    more = atdata.write_dataset(rows(2000, 2500), tmp_path, append=True)["train"]
    after = (
        more.drop(["000003"]).update({"000004": {"label": "z"}}).shuffle(1).train_test_split(0.2, stable=True)
    )
    assert {n for n in numbers(after["test"]) if n < 2000} == before - {3} and 340 < len(before) < 460


def test_sides_are_the_same_in_every_release(ds):
    splits = [{"stratify": "label"}, {"group": "who"}, {"stable": True}, {"stable": True, "group": "who"}]
    found = [numbers(ds.train_test_split(0.1, 5, **options)["test"])[:4] for options in splits]
    found += [numbers(ds.folds(4, 5, **options)[1]["test"])[:4] for options in [{}, *splits[:2]]]
    assert found == GOLDEN
    assert numbers(ds.train_test_split(0.1, 6, stratify="label")["test"])[:4] != found[0]


@pytest.mark.parametrize(
    "options", [{}, {"stratify": "label"}, {"group": "who"}, {"stratify": "label", "group": "who"}]
)
def test_each_row_is_in_one_fold(ds, options):
    folds = ds.folds(7, **options)
    assert sorted(n for fold in folds for n in numbers(fold["test"])) == numbers(ds)
    for fold in folds:
        check_whole(ds, fold)
        assert abs(len(fold["test"]) - 2000 / 7) < (15 if "group" in options else 1)
        if "group" in options:
            assert not set(fold["train"].column("who")) & set(fold["test"].column("who"))
        elif options:
            test = Counter(fold["test"].column("label"))
            assert all(
                abs(test[label] - count / 7) < 1 for label, count in Counter(ds.column("label")).items()
            )


def test_a_split_saves_without_a_copy(ds, atdata_home):
    LocalIndex().save("parts", parts := ds.train_test_split(0.1, stratify="label"))
    assert numbers(atdata.load_dataset("@local/parts", split="train")) == numbers(parts["train"])
    assert "stratify='label'" in LocalIndex().lineage("parts") and not list(atdata_home.rglob("*.tar"))


def test_a_mixture_of_a_partition_is_balanced(ds):
    parts = ds.partition("label")
    assert list(parts) == list("abcd") and all(
        set(own.column("label")) == {name} for name, own in parts.items()
    )
    assert Counter(atdata.mix(parts).column("label")) == dict.fromkeys("abcd", 500)
    gaps = ds[:4].with_column("x", [2, None, 1, 2]).partition("x")
    assert {value: numbers(own) for value, own in gaps.items()} == {1: [2], 2: [0, 3], None: [1]}
    assert sorted(atdata.mix(gaps, num_samples=3, tag="of").column("of")) == ["1", "2", "None"]


@pytest.mark.parametrize(
    "repeating",
    [
        lambda ds: atdata.mix([ds], num_samples=5),
        lambda ds: atdata.concatenate([ds[:10], ds[9:]]),
        lambda ds: ds.select([1, 2, 1]).with_column("s", [1, 2, 3]),
        lambda ds: atdata.concatenate([ds.update({"000001": {"n": 5}}), ds[:1]]),
        lambda ds: atdata.interleave([ds, atdata.Dataset(ds.shard_list[0])]),
    ],
)
def test_a_view_that_repeats_a_sample_is_refused(ds, repeating):
    for split in (lambda view: view.train_test_split(1), lambda view: view.folds(2)):
        with pytest.raises(ArgumentError, match=r"both sides.*Split its sources"):
            split(repeating(ds))
    check_whole(ds, atdata.concatenate([ds[10:], ds.select(range(10))]).train_test_split())


@pytest.mark.parametrize(
    ("split", "error", "message"),
    [
        (lambda ds: ds.train_test_split(stratify="lable"), ArgumentError, "Did you mean 'label'"),
        (lambda ds: ds.train_test_split(stratify="label", stable=True), ArgumentError, "leave stratify out"),
        (lambda ds: ds.train_test_split(5, stable=True), ArgumentError, "as a fraction"),
        (lambda ds: ds.folds(5, group="label"), ArgumentError, "4 different values of 'label'"),
        (lambda ds: ds.folds(1), ArgumentError, "number of folds"),
        (lambda ds: ds.map(lambda r: {"x": random.random()}).partition("x"), UnsupportedError, "at random"),
        (lambda ds: ds[:2].with_column("x", [[1], [2]]).partition("x"), ArgumentError, "a number or a str"),
    ],
)
def test_what_can_t_be_split_is_refused(ds, split, error, message):
    with pytest.raises(error, match=message):
        split(ds)
