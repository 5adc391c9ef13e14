"""Every back end of ours passes the kit that third parties get."""

import pytest

import atdata_codecs
from atdata._builtin import codecs as built_in
from atdata._finding.sources import open_source
from atdata.local import LocalIndex
from atdata.testing import CodecTests, IndexTests, ReadOnlySourceTests, SourceTests
from support.http_server import FileServer


class TestCodecs(CodecTests):
    @pytest.fixture(params=["msgpack", "cbor", "json"])
    def codec(self, request):
        offered = [*atdata_codecs.atdata_codecs(), *built_in.atdata_codecs()]
        return next(codec for codec in offered if codec.name == request.param)


class TestLocalFiles(SourceTests):
    @pytest.fixture(params=["", "file://"], ids=["path", "fsspec"])
    def folder(self, request, tmp_path):
        return f"{request.param}{tmp_path}"

    @pytest.fixture
    def source(self, folder):
        return open_source(folder)


@pytest.mark.slow
class TestBuckets(SourceTests):
    @pytest.fixture(params=["s3_bucket", "gcs_bucket"])
    def bucket(self, request):
        return request.getfixturevalue(request.param)

    @pytest.fixture
    def folder(self, bucket):
        return f"{bucket.url}/folder"

    @pytest.fixture
    def source(self, bucket):
        return open_source(bucket.url, bucket.options)


@pytest.mark.slow
class TestCachedBucket(SourceTests):
    @pytest.fixture
    def folder(self, s3_bucket):
        return f"{s3_bucket.url}/folder"

    @pytest.fixture
    def source(self, s3_bucket):
        return open_source(s3_bucket.url, s3_bucket.options, cache=True)


class TestHttp(ReadOnlySourceTests):
    @pytest.fixture(params=[{}, {"ranges": False, "head": False, "framing": "chunked"}], ids=["full", "bare"])
    def folder(self, request, tmp_path):
        with FileServer(tmp_path, **request.param) as server:
            yield server.url

    @pytest.fixture
    def source(self, folder):
        return open_source(folder)

    @pytest.fixture
    def put(self, tmp_path):
        def put(path, data):
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_bytes(data)

        return put


class TestLocalIndex(IndexTests):
    @pytest.fixture
    def index(self, tmp_path):
        return LocalIndex(tmp_path / "index.db")
