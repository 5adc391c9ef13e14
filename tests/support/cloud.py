"""S3 and GCS servers on loopback, and their fixtures.

Import the fixtures that a test module or conftest needs, together with the server behind each:
`from support.cloud import s3_bucket, s3_server`. A bucket has `url` and `options` (its `storage_options`).
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property

import pytest
import urllib3

KEY, SECRET = "testkey", "testsecret123"


@dataclass(frozen=True)
class Bucket:
    name: str
    url: str
    options: dict
    server: object


@dataclass
class S3Server:
    endpoint: str
    checks_keys: bool
    """MinIO does. Moto, which stands in where MinIO is absent, accepts any secret."""

    @cached_property
    def client(self):
        import boto3
        from botocore.config import Config

        return boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=Config(signature_version="s3v4"),
        )

    def bucket(self, *, public=False, listable=True):
        name = f"bucket-{secrets.token_hex(4)}"
        self.client.create_bucket(Bucket=name)
        if public:
            rule = {
                "Effect": "Allow",
                "Principal": "*",
                "Action": ["s3:GetObject", "s3:ListBucket"] if listable else ["s3:GetObject"],
                "Resource": [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"],
            }
            policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
            self.client.put_bucket_policy(Bucket=name, Policy=policy)
        options = {"endpoint_url": self.endpoint, "key": KEY, "secret": SECRET}
        return Bucket(name, f"s3://{name}", options, self)

    def require_minio(self):
        if not self.checks_keys:
            pytest.skip("needs minio on PATH")


@dataclass
class GcsServer:
    endpoint: str

    def bucket(self):
        name = f"bucket-{secrets.token_hex(4)}"
        answer = urllib3.request("POST", f"{self.endpoint}/storage/v1/b?project=test", json={"name": name})
        assert answer.status == 200, answer.data
        options = {"endpoint_url": self.endpoint, "token": "anon", "project": "test"}
        return Bucket(name, f"gs://{name}", options, self)


@contextmanager
def running_s3():
    """Run MinIO, or moto where there is none. With CI=true, MinIO is required."""
    port = _free_port()
    endpoint = f"http://127.0.0.1:{port}"
    if minio := shutil.which("minio"):
        with tempfile.TemporaryDirectory(prefix="atdata-minio-") as folder:
            command = [minio, "server", f"{folder}/data", "--address", f"127.0.0.1:{port}"]
            settings = {
                "MINIO_ROOT_USER": KEY,
                "MINIO_ROOT_PASSWORD": SECRET,
                "MINIO_UPDATE": "off",
                "MINIO_BROWSER": "off",
                "MINIO_API_ODIRECT": "off",
                "MINIO_CALLHOME_ENABLE": "off",
            }
            command += ["--certs-dir", f"{folder}/certs", "--quiet"]
            with _running(command, f"{endpoint}/minio/health/cluster", settings):
                yield S3Server(endpoint, checks_keys=True)
    elif os.environ.get("CI") == "true":
        pytest.fail("CI=true, but there is no minio on PATH.")
    else:
        with _running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], endpoint):
            yield S3Server(endpoint, checks_keys=False)


@contextmanager
def running_gcs():
    port = _free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "-H", "127.0.0.1", "--port", str(port)]
    with _running([*command, "--in-memory", "-q"], f"http://127.0.0.1:{port}"):
        yield GcsServer(f"http://127.0.0.1:{port}")


@pytest.fixture(scope="session")
def s3_server():
    with running_s3() as server:
        yield server


@pytest.fixture(scope="session")
def gcs_server():
    with running_gcs() as server:
        yield server


@pytest.fixture
def s3_bucket(s3_server):
    """An empty private bucket."""
    return s3_server.bucket()


@pytest.fixture
def gcs_bucket(gcs_server):
    return gcs_server.bucket()


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def _running(command, health, settings=None):
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, env={**os.environ, **(settings or {})}, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 90
            while not _answers(health):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    pytest.fail(f"{command} did not start:\n{log.read().decode(errors='replace')}")
                time.sleep(0.05)
            yield
        finally:
            process.kill()
            process.wait()


def _answers(url):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", url, retries=False, timeout=2).status == 200
    return False
