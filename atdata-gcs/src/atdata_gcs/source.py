"""Objects in Google Cloud Storage, through gcsfs."""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import atdata
from atdata.errors import DatasetExistsError, require

# gcsfs logs a traceback for each refusal, even one that credentials then get past. Ours says it once.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())

_CONNECTING, _SILENCE = 30, 60


class GcsStore(atdata.FsspecSource):
    """The source behind `gs://` URLs. Its options are those of `gcsfs.GCSFileSystem`."""

    flat = True
    variables = ("GOOGLE_", "CLOUDSDK_", "STORAGE_EMULATOR_HOST", "HOME")

    @property
    def endpoint(self) -> str:
        return (self.options.get("endpoint_url") or os.environ.get("STORAGE_EMULATOR_HOST", "")).rstrip("/")

    def find_credentials(self, *, ask_network: bool) -> bool:
        if self.options.get("token") is not None or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            return True
        if ask_network:
            return self.connect(anonymous=False).credentials.method != "anon"
        folder = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
        return os.path.isfile(os.path.join(folder, "application_default_credentials.json"))

    def connect(self, anonymous: bool) -> Any:
        # The class that gcsfs exports speaks gRPC, whose channel can hang a forked worker.
        core = require("gcsfs.core", extra="gcs", purpose="A gs:// URL")
        options = {**self.options, "use_listings_cache": False, "skip_instance_cache": True}
        if options.get("requests_timeout") is None and "timeout" not in (options.get("session_kwargs") or {}):
            from aiohttp import ClientTimeout

            # Older releases of gcsfs wait for ever on a connection that has stalled.
            options["requests_timeout"] = ClientTimeout(
                total=None, sock_connect=_CONNECTING, sock_read=_SILENCE
            )
        return core.GCSFileSystem(**options | ({"token": "anon"} if anonymous else {}))

    def describe(self, fs: Any, path: str) -> tuple[int, str | None]:
        bucket, _, key = path.partition("/")
        if not key:
            raise FileNotFoundError("that is a bucket, not an object")
        about = fs.call("GET", "b/{}/o/{}", bucket, key, json_out=True)
        return int(about["size"]), about.get("generation")

    def fetch(self, fs: Any, path: str, file: atdata.FileInfo, start: int, stop: int) -> bytes:
        wanted = {"Range": f"bytes={start}-{stop - 1}"}
        headers, data = fs.call("GET", fs.url(path), headers=wanted, generation=file.version)
        if "Content-Range" not in headers:
            if len(data) != file.size:
                raise NotImplementedError("the object is stored with Content-Encoding: gzip")
            return data[start:stop]
        if not headers["Content-Range"].endswith(f"/{file.size}"):
            raise FileNotFoundError(path)
        return data

    def explain(self, error: Exception) -> Exception:
        refused = getattr(error, "code", None) in (401, 403) or str(error).startswith("Forbidden")
        if refused or type(error).__name__ in ("DefaultCredentialsError", "RefreshError"):
            return PermissionError(" ".join(str(error).split()))
        return error

    def create_new(self, url: str, data: bytes) -> None:
        def put(fs: Any, path: str) -> None:
            with suppress(FileNotFoundError):  # Emulators ignore the condition below.
                self.describe(fs, path)
                raise DatasetExistsError(f"{url} already exists.")
            _upload(fs, path, data, "0")

        self.call(url, put, writes=True)

    conditional_writes = True

    def create_over(self, file: atdata.FileInfo, data: bytes) -> atdata.FileInfo:
        return self._put_over(file, len(data), lambda fs, path: _upload(fs, path, data, file.version))

    def copy(self, url: str, to: str) -> None:
        self.call(url, lambda fs, path: fs.cp_file(path, to), writes=True)


def _upload(fs: Any, path: str, data: bytes, generation: str | None) -> str | None:
    """Write over this generation, which is "0" for none, and return the new one."""
    bucket, _, key = path.partition("/")
    # Only the newest releases of gcsfs can put this condition on `pipe_file`.
    about = fs.call(
        "POST",
        f"{fs._location}/upload/storage/v1/b/{quote(bucket)}/o",
        uploadType="media",
        name=key,
        ifGenerationMatch=generation,
        headers={"Content-Type": "application/octet-stream"},
        data=data,
        json_out=True,
    )
    return about.get("generation")
