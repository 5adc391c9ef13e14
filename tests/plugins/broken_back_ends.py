"""Back ends with one fault each, and the kit's tests that must notice. test_kits.py runs this file."""

import base64
import json
import os
import pickle
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import msgpack
import pytest

import atdata
from atdata._storage.local import LocalSource
from atdata.local import LocalIndex
from atdata.testing import CodecTests, IndexTests, SourceTests

NOTICED_BY = {}


def caught_by(test):
    """Make a test class for this back end that has this one test of its kit."""

    def register(cls):
        kit = next(kit for base, kit in KITS.items() if issubclass(cls, base))
        [name] = [name for name in dir(kit) if name.startswith("test_") and test in name]
        others = {other: None for other in dir(kit) if other.startswith("test_") and other != name}
        globals()[f"Test{cls.__name__}"] = type(f"Test{cls.__name__}", (kit,), {"back_end": cls, **others})
        NOTICED_BY[f"Test{cls.__name__}"] = name
        return cls

    return register


class Codecs(CodecTests):
    @pytest.fixture
    def codec(self):
        return self.back_end()


class Sources(SourceTests):
    @pytest.fixture
    def source(self):
        return self.back_end()

    @pytest.fixture
    def folder(self, tmp_path):
        return f"mine://{tmp_path}"


class Indexes(IndexTests):
    @pytest.fixture
    def index(self, tmp_path):
        return self.back_end(tmp_path / "index.db")


KITS = {atdata.Codec: Codecs, atdata.Source: Sources, atdata.Index: Indexes}


class SoundCodec(atdata.Codec):
    name = "mine"

    def encode(self, data):
        return msgpack.packb(data)

    def decode(self, payload):
        return msgpack.unpackb(payload, strict_map_key=False)


class SoundSource(atdata.Source):
    local = LocalSource()

    def stat(self, url):
        return self.local.stat(path_of(url))

    def read(self, file, start, stop):
        return self.local.read(file, start, stop)

    def list(self, folder, *, depth=None):
        return self.local.list(path_of(folder), depth=depth)

    def create(self, url, *, size_hint=0):
        return self.local.create(path_of(url))

    def delete(self, url):
        self.local.delete(path_of(url))


def path_of(url):
    return url.removeprefix("mine://")


class TestSoundCodec(Codecs):
    back_end = SoundCodec


class TestSoundSource(Sources):
    back_end = SoundSource


@caught_by("plain_data_comes_back")
class RoundsFloats(SoundCodec):
    def encode(self, data):
        return msgpack.packb(data, use_single_float=True)


@caught_by("every_field_type")
class MakesKeysText(SoundCodec):
    def encode(self, data):
        return json.dumps(data, default=lambda data: {"b": base64.b64encode(data).decode()}).encode()

    def decode(self, payload):
        return json.loads(payload, object_hook=lambda d: base64.b64decode(d["b"]) if "b" in d else d)


@caught_by("never_runs_code")
class Unpickles(SoundCodec):
    encode, decode = staticmethod(pickle.dumps), staticmethod(pickle.loads)


@caught_by("cut_payload")
class HidesDamage(SoundCodec):
    def decode(self, payload):
        with suppress(ValueError):
            return super().decode(payload)
        return {}


@caught_by("equal_bytes")
class Stamps(SoundCodec):
    def encode(self, data):
        return super().encode([os.getpid(), data])


@caught_by("not_shared")
class Remembers(SoundCodec):
    decode = cache(SoundCodec.decode)


@caught_by("threads_can_share")
class SharesABuffer(SoundCodec):
    def encode(self, data):
        self.buffer = super().encode(data)
        time.sleep(0)
        return self.buffer


@caught_by("pickles_after_use")
class HoldsALock(SoundCodec):
    def encode(self, data):
        self.lock = threading.Lock()
        return super().encode(data)


@caught_by("appears_only_when")
class WritesInPlace(SoundSource):
    def create(self, url, *, size_hint=0):
        os.makedirs(os.path.dirname(path_of(url)), exist_ok=True)
        return open(path_of(url), "wb")


@caught_by("failed_write")
class PublishesAfterAnError(SoundSource):
    @contextmanager
    def create(self, url, *, size_hint=0):
        block = super().create(url)
        try:
            yield block.__enter__()
        finally:
            block.__exit__(None, None, None)


@caught_by("two_writers")
class SharesATemporaryFile(SoundSource):
    @contextmanager
    def create(self, url, *, size_hint=0):
        with open(temporary := path_of(url) + ".tmp", "ab", buffering=0) as out:
            yield out
        with suppress(FileNotFoundError):
            os.replace(temporary, path_of(url))


@caught_by("missing_file")
class RaisesItsOwnError(SoundSource):
    def stat(self, url):
        os.stat(path_of(url))
        return super().stat(url)


@caught_by("any_part")
class IncludesTheLastByte(SoundSource):
    def read(self, file, start, stop):
        return super().read(file, start, stop + 1)


@caught_by("replaced_file")
class IgnoresVersions(SoundSource):
    def read(self, file, start, stop):
        return Path(file.url).read_bytes()[start:stop]


@caught_by("list_gives")
class RemembersListings(SoundSource):
    @cache  # noqa: B019
    def list(self, folder, *, depth=None):
        return tuple(super().list(folder, depth=depth))


@caught_by("threads_can_share")
class SharesAPosition(SoundSource):
    def read(self, file, start, stop):
        self.range = start, stop
        time.sleep(0.001)
        return super().read(file, *self.range)


@caught_by("pickles_after_use")
class HoldsAConnection(SoundSource):
    def stat(self, url):
        self.connection = threading.Lock()
        return super().stat(url)


@caught_by("fork")
class KeepsItsParentsConnection(SoundSource):
    def stat(self, url):
        if vars(self).setdefault("process", os.getpid()) != os.getpid():
            raise OSError("this connection belongs to another process")
        return super().stat(url)


@caught_by("taken_version")
class Overwrites(LocalIndex):
    def add_record(self, name, version, text):
        self.delete_record(name, version)
        return super().add_record(name, version, text)


@caught_by("several_writers")
class LooksThenWrites(LocalIndex):
    def add_record(self, name, version, text):
        if self.read_record(name, version) is not None:
            return False
        time.sleep(0.02)
        super().add_record(name, version, text)
        return True


@caught_by("part_of_a_record")
class WritesInTwoSteps(LocalIndex):
    def add_record(self, name, version, text):
        super().add_record(name, version, text[:10])
        time.sleep(0.05)
        self.delete_record(name, version)
        return super().add_record(name, version, text)


@caught_by("look_alike")
class IgnoresCase(LocalIndex):
    def add_record(self, name, version, text):
        return super().add_record(name.lower(), version, text)


@caught_by("as_it_was_added")
class ReformatsRecords(LocalIndex):
    def add_record(self, name, version, text):
        return super().add_record(name, version, json.dumps(json.loads(text)))


@caught_by("pickles_after_use")
class RemembersVersions(LocalIndex):
    record_versions = cache(LocalIndex.record_versions)


@caught_by("unknown_name")
class RaisesForAMissingRecord(LocalIndex):
    def read_record(self, name, version):
        return super().read_record(name, version) or {}[name]
