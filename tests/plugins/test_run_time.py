"""Plugins registered at run time: precedence, mistakes, and workers."""

import threading
from fractions import Fraction
from pathlib import Path
from types import ModuleType, SimpleNamespace

import msgpack
import pytest

import atdata
import atdata_codecs
from atdata.errors import AtdataWarning, NotInstalledError, PluginError
from atdata.plugins import register, unregister, using
from support.installing import script


@atdata.packable
class Row:
    number: int


ROWS = [Row(1), Row(2)]


class Backwards(atdata.Codec):
    def __init__(self, name="backwards", **attributes):
        vars(self).update(name=name, **attributes)

    def encode(self, data):
        return msgpack.packb(data)[::-1]

    def decode(self, payload):
        return msgpack.unpackb(payload[::-1])


class Fractions(atdata.FieldType):
    name, annotation = "fraction", Fraction

    def encode(self, value):
        return [value.numerator, value.denominator]

    def decode(self, stored):
        return Fraction(*stored)


def plugin(name="mine", **hooks):
    return SimpleNamespace(__name__=name, **{hook: atdata.hookimpl(f) for hook, f in hooks.items()})


@pytest.fixture
def folder(tmp_path):
    """Two bare shards."""
    [shard] = atdata.write_dataset(ROWS, tmp_path / "written")["train"].shard_list
    (folder := tmp_path / "bare").mkdir()
    for name in ("train-0.tar", "test-0.tar"):
        (folder / name).write_bytes(Path(shard).read_bytes())
    return folder


def test_a_plugin_counts_from_register_to_unregister(folder):
    register(rules := atdata.SplitRules({"holdout": ["test-*.tar"]}))
    try:
        with using(rules):
            pass
        assert list(atdata.load_dataset(folder)) == ["train", "holdout"]
    finally:
        unregister(rules)
    assert list(atdata.load_dataset(folder)) == ["train", "test"]


def test_using_ends_when_its_block_raises(folder):
    with pytest.raises(ZeroDivisionError), using(atdata.SplitRules({"all": "*"})):
        raise ZeroDivisionError
    assert list(atdata.load_dataset(folder)) == ["train", "test"]


def test_arguments_come_first_then_the_newest_plugin(folder):
    with using(atdata.SplitRules({"old": "*"})), using(atdata.SplitRules({"new": "test-*"})):
        assert atdata.load_dataset(folder).num_shards == {"new": 1, "old": 1}
        assert list(atdata.load_dataset(folder, data_files={"given": "*.tar"})) == ["given"]


def test_a_hook_gets_the_arguments_that_it_names(folder):
    calls = []
    with using(plugin(atdata_detect_split=lambda path, root=None: calls.append((path, Path(root))))):
        atdata.load_dataset(folder)
    assert sorted(calls) == [("test-0.tar", folder), ("train-0.tar", folder)]


def test_no_hook_runs_while_samples_are_read(folder):
    calls = []
    hooks = ("atdata_source", "atdata_codecs", "atdata_field_types", "atdata_compressions")
    with using(plugin(**{hook: lambda hook=hook: calls.append(hook) for hook in hooks})):
        ds = atdata.load_dataset(folder, Row, split="train")
        assert set(calls) == set(hooks)
        calls.clear()
        assert list(ds) == list(next(ds.ordered(2))) == [ds[0], ds[1]] == ROWS
    assert calls == []


def test_a_plugin_takes_over_a_built_in_codec(tmp_path):
    with using(plugin(atdata_codecs=lambda: [Backwards("msgpack")])):
        ds = atdata.write_dataset(ROWS, tmp_path)["train"]
    assert msgpack.packb({"number": 2})[::-1] in Path(ds.shard_list[0]).read_bytes()
    assert list(ds) == ROWS


def test_a_codec_that_two_plugins_claim_is_an_error_only_when_used(tmp_path):
    written = atdata.write_dataset(ROWS, tmp_path / "old", codec="cbor")["train"]
    bare = tmp_path / "bare.tar"
    bare.write_bytes(Path(written.shard_list[0]).read_bytes())
    said = "The plugins 'mine' and 'codecs' both provide the codec 'cbor'"
    with using(plugin(atdata_codecs=lambda: [Backwards("cbor")])):
        for use in (
            lambda: atdata.write_dataset(ROWS, tmp_path / "new", codec="cbor"),
            lambda: atdata.load_dataset(tmp_path / "old"),
            lambda: list(atdata.Dataset[Row](bare).ordered(on_error="warn")),
        ):
            with pytest.raises(PluginError, match=said):
                use()
        assert list(atdata.write_dataset(ROWS, tmp_path / "json", codec="json")["train"]) == ROWS
    assert list(atdata.Dataset[Row](bare)) == ROWS


def test_a_plugin_is_not_its_own_rival(tmp_path):
    with using(atdata_codecs), using(plugin(atdata_codecs=lambda: [Backwards(), Backwards()])):
        for codec in ("cbor", "backwards"):
            assert list(atdata.write_dataset(ROWS, tmp_path / codec, codec=codec)["train"]) == ROWS


def test_a_dataset_whose_plugin_is_gone_says_what_is_missing(tmp_path):
    @atdata.packable
    class Share:
        part: Fraction

    with using(plugin(atdata_codecs=lambda: [Backwards()], atdata_field_types=lambda: [Fractions()])):
        atdata.write_dataset(ROWS, tmp_path / "codec", codec="backwards")
        loaded = atdata.write_dataset([Share(Fraction(1, 3))], tmp_path / "field")["train"]
    assert loaded[0].part == Fraction(1, 3)
    with pytest.raises(NotInstalledError, match=r"No codec 'backwards'.*Install the plugin"):
        atdata.load_dataset(tmp_path / "codec")
    with pytest.raises(NotInstalledError, match=r"'fraction' is not installed. Install the plugin"):
        atdata.load_dataset(tmp_path / "field")
    with pytest.raises(atdata.SchemaError, match=r"field 'part'.*install a plugin"):
        atdata.load_dataset(tmp_path / "field", Share)


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (
            plugin(atdata_codec=lambda: None),
            r"unknown hook 'atdata_codec' \(the nearest is 'atdata_codecs'\)",
        ),
        (plugin(detect_split=lambda: None), "nearest is 'atdata_detect_split'"),
        (SimpleNamespace(atdata_sources=lambda: None), "unknown hook 'atdata_sources'"),
        (SimpleNamespace(atdata_source=lambda: None), "defines 'atdata_source' without @atdata.hookimpl"),
        (plugin(atdata_source=lambda uri: None), "wrong arguments.*uri"),
        (atdata.SplitRules, "'SplitRules' is a class"),
        (Backwards(), "'Backwards' has no function marked"),
    ],
)
def test_register_refuses_a_mistake_and_names_it(mistake, said):
    with pytest.raises(PluginError, match=said):
        register(mistake)


def test_a_plugin_may_import_a_package_that_is_named_like_a_hook(folder):
    module = ModuleType("mine")
    vars(module).update(atdata_codecs=atdata_codecs, atdata_detect_split=atdata.hookimpl(lambda: "all"))
    with using(module):
        assert list(atdata.load_dataset(folder)) == ["all"]


def fail(error):
    raise error


class Nameless(Backwards):
    def __init__(self):
        pass


class Vague(Fractions):
    annotation = property(lambda self: fail(AttributeError("no annotation")))


class Greedy(Fractions):
    def for_annotation(self, annotation):
        return self


class Unnamed(type(atdata_codecs.atdata_compressions()[0])):
    suffixes = ".tar.zz"


WRONG = {
    "a str": ("atdata_codecs", lambda: "cbor", "the str 'cbor', which is no Codec"),
    "a dict": ("atdata_codecs", lambda: {"a": 1}, "the dict .*, which is no Codec"),
    "a class": ("atdata_codecs", lambda: [Backwards], "the class Backwards itself"),
    "no name": ("atdata_codecs", lambda: [Nameless()], "Nameless that has no name"),
    "a dotted name": ("atdata_codecs", lambda: [Backwards(".B")], "named '.B'"),
    "no pickle": ("atdata_codecs", lambda: [Backwards(lock=threading.Lock())], "can't be pickled"),
    "our error": ("atdata_codecs", lambda: fail(NotInstalledError("no yaml")), "NotInstalledError: no yaml"),
    "a late error": ("atdata_field_types", lambda: (1 / n for n in [0]), "ZeroDivisionError"),
    "no annotation": ("atdata_field_types", lambda: [Vague()], "can't tell its annotation"),
    "every annotation": ("atdata_field_types", lambda: [Greedy()], "claims every type"),
    "one suffix": ("atdata_compressions", lambda: [Unnamed()], "suffixes '.tar.zz'"),
    "no source": ("atdata_source", lambda url: True, "the bool True, which is no Source"),
    "no split": ("atdata_detect_split", lambda path: [path], "the list .*, which is no str"),
    "an empty split": ("atdata_detect_split", lambda: "", "the str ''"),
    "an error for each shard": ("atdata_detect_split", lambda path: {}[path], "KeyError"),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_answer_is_named_once_and_the_rest_works(case, folder):
    hook, function, said = WRONG[case]
    with pytest.warns(AtdataWarning, match=f"The plugin 'mine' .*{hook}.*{said}") as caught:  # noqa: SIM117
        with using(plugin(**{hook: function})):
            loaded = [atdata.load_dataset(folder, Row) for _ in range(2)]
    assert len(caught) == 1
    assert {name: list(ds) for name, ds in loaded[1].items()} == {"train": ROWS, "test": ROWS}


def test_a_wrong_importer_leaves_the_others_working(tmp_path):
    class Lines(atdata.Importer):
        name, suffixes = "lines", ".txt"

        def rows(self, file):
            return ()

    (tmp_path / "a.jsonl").write_text('{"number": 1}')
    with (
        using(plugin(atdata_importers=lambda: [Lines()])),
        pytest.warns(AtdataWarning, match="suffixes '.txt'"),
    ):
        assert atdata.convert(tmp_path / "a.jsonl", tmp_path / "set")["train"][0].number == 1


def test_a_plugins_failure_shows_no_secret(folder):
    broken = plugin(atdata_source=lambda: fail(OSError("no https://me:hunter2@host/a?sig=hunter2")))
    with using(broken), pytest.warns(AtdataWarning, match="https://host/a") as caught:
        atdata.load_dataset(folder)
    assert "hunter2" not in str(caught[0].message)


@pytest.mark.parametrize(
    "encode", [str, lambda data: fail(OverflowError("too large"))], ids=["str", "raises"]
)
def test_a_codec_that_fails_is_named_and_publishes_nothing(encode, tmp_path):
    broken = Backwards(encode=encode)
    with using(plugin(atdata_codecs=lambda: [broken])), pytest.raises(atdata.AtdataError, match="backwards"):
        atdata.write_dataset(ROWS, tmp_path, codec="backwards")
    assert not list(tmp_path.rglob("*.tar"))


def test_a_spawned_process_needs_no_registration(tmp_path):
    code = """
        import bz2, multiprocessing, os
        from fractions import Fraction
        import msgpack, atdata

        def work(ds):
            return [str(s.part) for s in (*ds, ds[1], *next(ds.shuffled(5, seed=0)))][:3]

        if __name__ == "__main__":
            @atdata.packable
            class Share:
                part: Fraction

            class Backwards(atdata.Codec):
                name = "backwards"
                def encode(self, data): return msgpack.packb(data)[::-1]
                def decode(self, payload): return msgpack.unpackb(payload[::-1])

            class Fractions(atdata.FieldType):
                name, annotation = "fraction", Fraction
                def encode(self, value): return str(value)
                def decode(self, stored): return Fraction(stored)

            class Bzip2(atdata.Compression):
                name, suffixes = "bzip2", (".tar.bz2",)
                def compress(self, segment): return bz2.compress(segment)
                def inflate(self, segment, size): return bz2.BZ2Decompressor().decompress(segment, size)
                def inflate_stream(self, pieces): yield bz2.decompress(b"".join(pieces))

            class Here(atdata.Source):
                def stat(self, url):
                    if not os.path.isfile(url[7:]):
                        raise atdata.errors.MissingFileError(url)
                    return atdata.FileInfo(url, os.path.getsize(url[7:]))
                def read(self, file, start, stop):
                    with open(file.url[7:], "rb") as opened:
                        return opened.read()[start:stop]

            class Plugin:
                atdata_codecs = atdata.hookimpl(lambda self: [Backwards()])
                atdata_field_types = atdata.hookimpl(lambda self: [Fractions()])
                atdata_compressions = atdata.hookimpl(lambda self: [Bzip2()])
                atdata_source = atdata.hookimpl(lambda self, url: Here() if "here://" in url else None)

            with atdata.plugins.using(Plugin()):
                shares = [Share(Fraction(1, n)) for n in (2, 3)]
                atdata.write_dataset(shares, "set", codec="backwards", compression="bzip2")
                loaded = [atdata.load_dataset("here://set/", kind, split="train") for kind in (Share, None)]
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map_async(work, loaded).get(60))
    """
    assert script(code, cwd=tmp_path).stdout == f"{[['1/2', '1/3', '1/3']] * 2}\n"


@pytest.mark.parametrize(
    ("marks", "name", "winner"),
    [
        (({"tryfirst": True}, {}), "s.tar", "older"),
        (({}, {"trylast": True}), "s.tar", "older"),
        (({"tryfirst": True}, {"tryfirst": True}), "s.tar", "newer"),
        (({"trylast": True}, {"trylast": True}), "test.tar", "test"),
    ],
)
def test_tryfirst_and_trylast_overrule_the_order_of_registering(tmp_path, marks, name, winner):
    class Older:
        @atdata.hookimpl(**marks[0])
        def atdata_detect_split(self):
            return "older"

    class Newer:
        @atdata.hookimpl(**marks[1])
        def atdata_detect_split(self):
            return "newer"

    (tmp_path / name).write_bytes(bytes(1024))
    with atdata.plugins.using(Older()), atdata.plugins.using(Newer()):
        assert list(atdata.load_dataset(tmp_path / name)) == [winner]
