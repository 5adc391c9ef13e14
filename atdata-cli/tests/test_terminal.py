"""What holds for every command, in real processes."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

import atdata
from atdata import _kernel
from support.cloud import s3_bucket, s3_server  # noqa: F401
from support.http_server import FileServer

ATDATA = [sys.executable, "-m", "atdata"]
CODES = "\x1b]0;title\x07\x1b[2J\x9b31m\r\x7f\u202e[bold red]text[/]:smile:"


def in_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen([*ATDATA, *map(str, arguments)], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        out = b""
        with suppress(OSError):  # How Linux reports the end.
            while piece := os.read(ours, 65536):
                out += piece
    os.close(ours)
    return re.sub(r"\x1b\[[0-9;]*m", "", out.decode()).replace("\r\n", "\n")


def test_help_and_version(run):
    for command in ("convert", "inspect", "head", "verify", "ls", "log", "save", "rm", "cache", "plugins"):
        assert f"  {command} " in run().out and "Usage: atdata" in run(command, "--help").out
    assert run("--version").out == f"atdata {atdata.__version__}\nkernel: {_kernel.description}\n"


@pytest.mark.parametrize(
    "arguments", [["haed"], ["head"], ["head", ".", "-n", "-1"], ["convert", "a"], ["cache"]]
)
def test_wrong_usage_is_one_line_and_status_2(run, arguments):
    result = run(*arguments, status=2)
    assert result.err.count("\n") == 1 and "--help" in result.err and not result.out


def test_an_error_is_one_line_without_a_traceback(tmp_path):
    done = subprocess.run([*ATDATA, "head", tmp_path / "absent.tar"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith("error: No data files")


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_is_quiet(tmp_path, options):
    atdata.write_dataset(({"text": "x" * 99} for _ in range(2000)), tmp_path)
    command = [*ATDATA, "head", tmp_path, "-n", "2000", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"text" in process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_data_sends_no_control_codes(run, tmp_path):
    folder = tmp_path / CODES.replace("/", "")
    atdata.write_dataset([{CODES: CODES, "nested": {CODES: [CODES]}}], folder)
    run("save", folder, "odd")
    outputs = [in_terminal("head", folder), in_terminal("inspect", folder)]
    results = [run("head", folder, "--json"), run("log", "odd"), run("head", folder / "x.tar", status=1)]
    results += [run("ls", "@local", CODES, status=2)]
    (folder / "train-000000.tar").write_bytes(b"")
    results += [run("verify", folder, status=1)]
    for output in [*outputs, *(result.out + result.err for result in results)]:
        assert "title" in output and output.replace("\n", "").isprintable(), output
    assert "[bold red]text[/]:smile:" in run("log", "odd").out.replace("[]", "[/]")
    assert results[0].json[0][CODES] == CODES


def test_many_fields_are_listed_downward_in_a_terminal(tmp_path):
    atdata.write_dataset([{f"field_{n}": n for n in range(30)}], tmp_path)
    assert ["field_29", "29"] in [line.split() for line in in_terminal("head", tmp_path).splitlines()]


def test_any_encoding_of_the_output_works(tmp_path):
    atdata.write_dataset([{"text": "日本"}], tmp_path)
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert rb"\u65e5" in subprocess.check_output([*ATDATA, "head", tmp_path], env=environment)


def test_a_signed_query_is_never_printed(run, reviews):
    with FileServer(reviews, query="sig=secret") as server:
        url = f"{server.url}/test-000000.tar?sig=secret"
        results = [run(command, url, *more) for command in ("inspect", "verify") for more in ([], ["--json"])]
        results += [run("cache", "fill", url), run("cache", "ls"), run("head", url + "2", status=1)]
    assert not any("secret" in result.out + result.err for result in results)


@pytest.mark.slow
def test_a_bucket_is_reached_through_the_environment(write_reviews, s3_bucket, tmp_path):  # noqa: F811
    options = s3_bucket.options
    environment = os.environ | {
        "AWS_ENDPOINT_URL": options["endpoint_url"],
        "AWS_ACCESS_KEY_ID": options["key"],
        "AWS_SECRET_ACCESS_KEY": options["secret"],
    }
    subprocess.check_output([*ATDATA, "convert", write_reviews(), s3_bucket.url], env=environment)
    assert b"35 samples" in subprocess.check_output([*ATDATA, "verify", s3_bucket.url], env=environment)


def test_plugins_are_listed_with_what_they_provide(run):
    rows = run("plugins").rows
    assert "s3 installed source" in rows and "gzip built in compressions: gzip" in rows


def test_a_broken_plugin_is_listed_with_its_failure(tmp_path):
    info = tmp_path / "broken-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[atdata]\nbroken = broken_plugin\n")
    (tmp_path / "broken_plugin.py").write_text("raise RuntimeError('no licence')")
    out = subprocess.check_output([*ATDATA, "plugins", "--json"], cwd=tmp_path, stderr=subprocess.STDOUT)
    listed = {(plugin["name"], plugin["origin"]): plugin for plugin in map(json.loads, out.splitlines())}
    assert "no licence" in listed["broken", "installed"]["failures"][0]
    assert "msgpack" in listed["codecs", "built in"]["hooks"]["atdata_codecs"]
