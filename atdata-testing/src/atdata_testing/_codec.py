"""The test kit for codecs."""

from __future__ import annotations

import json
import pickle
import re
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from atdata import Codec, load_dataset, plugins, write_dataset
from atdata.hookspecs import hookimpl
from atdata.kit.samples import extensions
from atdata_testing._processes import THREADS, at_once, in_new_process
from atdata_testing._samples import Everything, Row, everything, exactly, rows

_PLAIN: dict[str, list[Any]] = {
    "none and bools": [None, True, False],
    "ints": [0, 1, -1, 255, 2**53 + 1, 2**64 - 1, -(2**63)],
    "floats": [0.0, -0.0, 1.0, 0.1, 5e-324, 1.7976931348623157e308],
    "floats that are not finite": [float("nan"), float("inf"), float("-inf")],
    "strs": ["", "a\0\r\n\"'\\", "é\u2028\U0001f600", "null", "1", "NaN", "2024-02-29", "x" * 70_000],
    "bytes": [b"", b"text", bytes(range(256)) * 300],
    "lists": [[], [[]], [1, "a", None, [b"b", 1.0]], [[1, 2], [3, 4]]],
    "dicts": [{}, {"b": 1, "a": {"": []}}, {"__atdata__": ["tuple", [1]]}],
    "keys of any scalar type": [{1: "int", "1": "str", b"1": "bytes", 1.5: 0, None: 0}, {True: 0}, {0: 0}],
    "deep nesting": [json.loads('{"a": [' * 50 + "]}" * 50)],
}


class CodecTests:
    """What a `Codec` for samples must do. Override the fixture `codec`."""

    @pytest.fixture
    def codec(self) -> Codec:
        raise NotImplementedError("Define a fixture named codec, which returns your Codec.")

    @pytest.fixture
    def _available(self, codec: Codec) -> Iterator[None]:
        """Register the codec, unless its plugin is installed: it would be its own rival."""
        with ExitStack() as stack:
            if type(extensions.current().codecs.get(codec.name)) is not type(codec):
                stack.enter_context(plugins.using(SimpleNamespace(atdata_codecs=hookimpl(lambda: [codec]))))
            yield

    def test_its_name_can_end_a_member(self, codec: Codec) -> None:
        assert re.fullmatch("[a-z0-9_-]+", codec.name)
        assert codec.holds_samples

    @pytest.mark.parametrize("kind", _PLAIN)
    def test_plain_data_comes_back_with_its_types(self, codec: Codec, kind: str) -> None:
        for value in _PLAIN[kind]:
            payload = codec.encode({"field": value})
            assert type(payload) is bytes
            assert exactly(codec.decode(payload)) == exactly({"field": value})

    def test_equal_data_gives_equal_bytes(self, codec: Codec) -> None:
        """Otherwise the same samples would not give the same shards."""
        data = {"b": [1, 2.0], "a": b"x"}
        assert codec.encode(data) == codec.encode(data) == in_new_process(partial(codec.encode, data))

    def test_what_it_returns_is_not_shared(self, codec: Codec) -> None:
        payload = codec.encode({"items": [1]})
        codec.decode(payload)["items"].append(2)
        assert codec.decode(payload) == {"items": [1]}

    def test_a_cut_payload_is_never_read_as_other_data(self, codec: Codec) -> None:
        data = {"text": "some words", "items": [1000, 2000], "last": 12345}
        payload = codec.encode(data)
        for length in range(len(payload)):
            try:
                found = codec.decode(payload[:length])
            except Exception:
                continue
            assert found == data, f"Cut to {length} of {len(payload)} bytes, it must raise."

    def test_data_never_runs_code(self, codec: Codec, tmp_path: Path) -> None:
        made = tmp_path / "made"
        with suppress(Exception):
            codec.decode(pickle.dumps(_Touch(made)))
        assert not made.exists()

    def test_threads_can_share_it(self, codec: Codec) -> None:
        def data(thread: int) -> list[Any]:
            return [{"thread": thread, "items": [number] * 20} for number in range(200)]

        found = at_once(lambda thread: [codec.decode(codec.encode(item)) for item in data(thread)])
        mixed_up = [thread for thread in range(THREADS) if found[thread] != data(thread)]
        assert not mixed_up

    def test_it_pickles_after_use(self, codec: Codec) -> None:
        payload = codec.encode({"a": 1})
        codec.decode(payload)
        assert pickle.loads(pickle.dumps(codec)).decode(payload) == {"a": 1}

    @pytest.mark.usefixtures("_available")
    def test_every_field_type_comes_back_from_a_dataset(self, codec: Codec, tmp_path: Path) -> None:
        [shard] = write_dataset(everything(), tmp_path, codec=codec.name)["train"].shard_list
        with tarfile.open(shard) as archive:
            assert archive.getnames() == [f"000000.{codec.name}", f"000001.{codec.name}"]
        for sample_type in (Everything, None):
            found = list(load_dataset(tmp_path, sample_type, split="train"))
            assert exactly(found) == exactly(everything())

    @pytest.mark.usefixtures("_available")
    def test_a_dataset_carries_it_to_a_new_process(self, codec: Codec, tmp_path: Path) -> None:
        dataset = write_dataset(rows(5), tmp_path, codec=codec.name)["train"]
        found: list[Row] = in_new_process(partial(list, dataset))
        assert found == rows(5)


class _Touch:
    def __init__(self, path: Path) -> None:
        self._path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return Path.touch, (self._path,)
