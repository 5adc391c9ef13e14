"""Objects in S3 and in stores that speak its protocol, through s3fs."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from types import ModuleType
from typing import Any

import atdata
from atdata.errors import ArgumentError, DatasetExistsError, require

# A store is silent while it copies, and s3fs waits 15 seconds for an answer.
_LARGEST_COPY, _COPY_PART = 150 << 20, 64 << 20
_ATTEMPTS = 5
_BAD_TOKEN = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")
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
        # R2 refuses an upload whose parts differ in size.
        options = {"anon": anonymous, "fixed_upload_size": True, **self.options, "config_kwargs": config}
        if options.get("requester_pays"):  # Older releases of s3fs leave it out of `call_s3`.
            more = options.get("s3_additional_kwargs") or {}
            options["s3_additional_kwargs"] = {"RequestPayer": "requester", **more}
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
        operation = getattr(error.__cause__, "operation_name", "")
        if status in (409, 412):  # A condition failed.
            return FileNotFoundError(cause) if operation == "GetObject" else FileExistsError(cause)
        # An answer to HEAD has no body, so there a token that has expired is a bare 400.
        if (status, operation) == (400, "HeadObject") or response.get("Error", {}).get("Code") in _BAD_TOKEN:
            return PermissionError(cause)
        if status in (401, 403) or isinstance(error, PermissionError):
            return PermissionError(cause)
        return {404: FileNotFoundError, 501: NotImplementedError}.get(status, OSError)(cause)

    def create_new(self, url: str, data: bytes) -> None:
        def put(fs: Any, path: str) -> None:
            # Some stores ignore a condition, and some refuse it. For those, looking first is all there is.
            if self._found(fs, path) is not None:
                raise DatasetExistsError(f"{url} already exists.")
            self._call_if(fs, "put_object", {"IfNoneMatch": "*"}, Body=data, **_object(path))

        self.call(url, put, writes=True)

    conditional_writes = True

    def create_over(self, file: atdata.FileInfo, data: bytes) -> atdata.FileInfo:
        def upload(fs: Any, path: str) -> str | None:
            condition = {"IfMatch": file.version} if file.version else {}
            return self._call_if(fs, "put_object", condition, Body=data, **_object(path)).get("ETag")

        return self._put_over(file, len(data), upload)

    def copy(self, url: str, to: str) -> None:
        def copy(fs: Any, path: str) -> None:
            target, size = fs._strip_protocol(to), self.describe(fs, path)[0]
            if size <= _LARGEST_COPY:
                fs.call_s3("copy_object", CopySource=_object(path), **_object(target), **self._source_key())
            else:
                self._copy_in_parts(fs, path, target, size)

        with suppress(DatasetExistsError):  # Another writer was making the same copy.
            return self.call(url, copy, writes=True)
        return self.call(url, copy, writes=True)

    def _copy_in_parts(self, fs: Any, path: str, target: str, size: int) -> None:
        # A writer that stalls before the last request must not replace what has been written since.
        old = self._found(fs, target)
        condition = {"IfNoneMatch": "*"} if old is None else {"IfMatch": old[1]} if old[1] else {}
        upload = _object(target)
        upload["UploadId"] = fs.call_s3("create_multipart_upload", **upload)["UploadId"]
        step = max(_COPY_PART, -(-size // 10_000))

        def copy_part(number: int, start: int) -> dict[str, Any]:
            part = {
                "CopySource": _object(path),
                "CopySourceRange": f"bytes={start}-{min(start + step, size) - 1}",
            }
            answer = fs.call_s3("upload_part_copy", PartNumber=number, **part, **upload, **self._source_key())
            return {"PartNumber": number, "ETag": answer["CopyPartResult"]["ETag"]}

        try:
            parts = [copy_part(number, start) for number, start in enumerate(range(0, size, step), 1)]
            self._call_if(
                fs, "complete_multipart_upload", condition, MultipartUpload={"Parts": parts}, **upload
            )
        except BaseException:
            with suppress(Exception):
                fs.call_s3("abort_multipart_upload", **upload)
            raise

    def _found(self, fs: Any, path: str) -> tuple[int, str | None] | None:
        with suppress(FileNotFoundError):
            return self.describe(fs, path)
        return None

    def _call_if(self, fs: Any, method: str, condition: dict[str, str], **arguments: Any) -> Any:
        for left in reversed(range(_ATTEMPTS)):
            try:
                return fs.call_s3(method, **condition, **arguments)
            except OSError as error:
                explained = self.explain(error)
                if condition and isinstance(explained, NotImplementedError):
                    return self._call_if(fs, method, {}, **arguments)
                if not (left and str(explained).startswith("HTTP 429")):
                    raise
            time.sleep(1.1)  # R2 takes one write a second to a key, and botocore may give up within that.

    def _source_key(self) -> dict[str, Any]:
        """Return what lets a copy read an object that is encrypted with the customer's key."""
        given = self.options.get("s3_additional_kwargs") or {}
        return {f"CopySource{name}": value for name, value in given.items() if name.startswith("SSECustomer")}

    def _settings_given(self) -> dict[str, Any]:
        return {**self.options, **(self.options.get("client_kwargs") or {})}


class S3Source(S3Store):
    """Named shards in one `bucket`, for `atdata.Dataset[T](source)`.

    `keys` are whole object keys, without wildcards, in reading order. `endpoint` is the URL of a store other
    than AWS, and `region` the bucket's region. Without `access_key` and `secret_key`, the usual AWS
    credentials are used, and with none of those the bucket is read anonymously.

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
