"""Objects in S3 and in stores that speak its protocol, through s3fs."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from types import ModuleType
from typing import Any

import atdata
from atdata.errors import ArgumentError, DatasetExistsError, require

_LARGEST_COPY = 5 << 30
_CREDENTIALS = ("key", "secret", "username", "profile", "session", "aws_access_key_id")


class S3Store(atdata.FsspecSource):
    """The source behind `s3://` URLs. Its options are those of `s3fs.S3FileSystem`."""

    flat = True
    variables = ("AWS_", "HOME")

    @property
    def endpoint(self) -> str:
        given = self._settings_given().get("endpoint_url")
        found = given or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return (found or "").rstrip("/")

    def find_credentials(self, *, ask_network: bool) -> bool:
        _s3fs()
        given = self._settings_given()
        if given.get("anon") is not None or any(given.get(name) for name in _CREDENTIALS):
            return True  # The options say what to do.
        from botocore.session import Session

        chain = Session().get_component("credential_provider")
        if not ask_network:
            chain.remove("iam-role")
        return chain.load_credentials() is not None

    def connect(self, anonymous: bool) -> Any:
        config = {"max_pool_connections": 32, **(self.options.get("config_kwargs") or {})}
        options = {"anon": anonymous, **self.options, "config_kwargs": config}
        return _s3fs().S3FileSystem(**options | {"use_listings_cache": False, "skip_instance_cache": True})

    def describe(self, fs: Any, path: str) -> tuple[int, str | None]:
        if "/" not in path:
            raise FileNotFoundError("that is a bucket, not an object")
        about = fs.call_s3("head_object", **_object(path))
        return about["ContentLength"], about.get("ETag")

    def fetch(self, fs: Any, path: str, file: atdata.FileInfo, start: int, stop: int) -> bytes:
        from fsspec.asyn import sync

        pin = {"IfMatch": file.version} if file.version else {}
        answer = fs.call_s3("get_object", Range=f"bytes={start}-{stop - 1}", **_object(path), **pin)
        whole = "ContentRange" not in answer and (start, stop) != (0, file.size)
        changed = answer.get("ETag", file.version) != file.version
        data = sync(fs.loop, _take, answer["Body"], 0 if whole or changed else stop - start)
        if changed:
            raise FileNotFoundError(path)
        if whole:
            raise NotImplementedError("the endpoint ignores Range")
        return data

    def explain(self, error: Exception) -> Exception:
        response = getattr(error.__cause__, "response", None) or getattr(error, "response", None)
        if not isinstance(response, dict):
            refused = "Credential" in type(error).__name__ or "Token" in type(error).__name__
            return PermissionError(str(error)) if refused else error
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        cause = f"HTTP {status}: {response.get('Error', {}).get('Message') or error}"
        if status in (409, 412):  # A condition failed: If-Match on a read, or If-None-Match on a write.
            reading = getattr(error.__cause__, "operation_name", "") == "GetObject"
            return FileNotFoundError(cause) if reading else FileExistsError(cause)
        if status in (401, 403) or isinstance(error, PermissionError):
            return PermissionError(cause)
        return {404: FileNotFoundError, 501: NotImplementedError}.get(status, OSError)(cause)

    def create_new(self, url: str, data: bytes) -> None:
        def put(fs: Any, path: str) -> None:
            # Some stores ignore the condition, and some refuse it. For those, looking first is all there is.
            with suppress(FileNotFoundError):
                self.describe(fs, path)
                raise DatasetExistsError(f"{url} already exists.")
            try:
                fs.call_s3("put_object", Body=data, IfNoneMatch="*", **_object(path))
            except OSError as error:
                if not isinstance(self.explain(error), NotImplementedError):
                    raise
                fs.call_s3("put_object", Body=data, **_object(path))

        self.call(url, put, writes=True)

    def copy(self, url: str, to: str) -> None:
        def copy(fs: Any, path: str) -> None:
            target = fs._strip_protocol(to)
            if self.describe(fs, path)[0] <= _LARGEST_COPY:
                fs.call_s3("copy_object", CopySource=_object(path), **_object(target))
                return
            try:
                fs.cp_file(path, target)
            except BaseException:  # s3fs leaves the parts behind.
                with suppress(OSError):
                    _abort_uploads(fs, **_object(target))
                raise

        self.call(url, copy, writes=True)

    def _settings_given(self) -> dict[str, Any]:
        return {**self.options, **(self.options.get("client_kwargs") or {})}


class S3Source(S3Store):
    """Named shards in one bucket, for `atdata.Dataset[T](source)`.

    `keys` are whole object keys, in reading order. Without `access_key`, the usual AWS credentials are
    used, and with none of those the bucket is read anonymously.

    >>> S3Source("digits", ["train-000000.tar"], endpoint="http://127.0.0.1:9000").urls
    ['s3://digits/train-000000.tar']
    """

    def __init__(
        self,
        bucket: str,
        keys: str | Iterable[str],
        endpoint: str | None = None,
        access_key: str | None = None,
        secret_key: str | None = None,
        region: str | None = None,
    ) -> None:
        if not bucket or "/" in bucket:
            raise ArgumentError(
                "S3Source takes the bucket's name alone, such as 'my-bucket'. Put any folders in the keys."
            )
        if bool(access_key) != bool(secret_key):
            raise ArgumentError("S3Source needs both access_key and secret_key, or neither.")
        self.urls = [f"s3://{bucket}/{key}" for key in ([keys] if isinstance(keys, str) else keys)]
        if not self.urls:
            raise ArgumentError(f"S3Source has no keys. Name at least one shard in '{bucket}'.")
        client = {"region_name": region} if region else None
        options = {"endpoint_url": endpoint, "key": access_key, "secret": secret_key, "client_kwargs": client}
        super().__init__(f"s3://{bucket}", {name: value for name, value in options.items() if value})


def _s3fs() -> ModuleType:
    return require("s3fs", extra="s3", purpose="An s3:// URL")


def _object(path: str) -> dict[str, str]:
    bucket, _, key = path.partition("/")
    return {"Bucket": bucket, "Key": key}


async def _take(body: Any, count: int) -> bytes:
    """Return up to `count` bytes. s3fs would start a broken body again; this keeps what had arrived."""
    pieces = []
    try:
        with suppress(Exception):
            while count and (piece := await body.read(count)):
                pieces.append(piece)
                count -= len(piece)
    finally:
        body.close()
    return b"".join(pieces)


def _abort_uploads(fs: Any, Bucket: str, Key: str) -> None:
    for upload in fs.call_s3("list_multipart_uploads", Bucket=Bucket, Prefix=Key).get("Uploads", []):
        if upload["Key"] == Key:
            fs.call_s3("abort_multipart_upload", Bucket=Bucket, Key=Key, UploadId=upload["UploadId"])
