import json
import subprocess
import sys

import psutil
import pytest
from playwright.sync_api import expect

import atdata
from support.http_server import Fault, FileServer
from support.media_files import jpeg, shard
from support.viewing import viewer

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"
SVG = b"<svg xmlns='http://www.w3.org/2000/svg' onload=\"document.title='ran'\"/>"
PICTURE = "media?name=@local/pets&row=0&path=0&form=small"


def test_it_listens_on_loopback_alone(client):
    sockets = psutil.Process(client.process.pid).net_connections()
    assert [own.laddr for own in sockets if own.status == "LISTEN"] == [("127.0.0.1", client.address.port)]


@pytest.mark.parametrize(
    ("path", "body"), [("", None), ("main.js", None), (PICTURE, None), ("api/names", {})]
)
def test_a_request_needs_the_token_our_host_and_our_origin(client, path, body):
    ours, token = client.address.netloc, client.address.path
    assert client.request(path, body, {"Origin": f"http://{ours}"})[0] == 200
    for start in ("/", f"{token[:-2]}/", f"{token[:-1]}x/", "/%C3%A9/", f"/x/..{token}"):
        assert client.request(start + path, body)[0] == 403
    others = [{"Host": f"other.test:{client.address.port}"}, {"Host": "127.0.0.1:1"}, {"Origin": "null"}]
    for headers in (*others, {"Origin": "http://127.0.0.1:1"}, {"Origin": f"http://{ours}.other.test"}):
        status, _, answer = client.request(path, body, headers)
        assert status == 403 and token[1:-1].encode() not in answer


def test_it_serves_the_given_dataset_and_nothing_else(tmp_path, client):
    for name in ("given", "other"):
        atdata.open_index("local").save(name, atdata.write_dataset([{"text": name}], tmp_path / name))
    with viewer("@local/given") as own:
        assert own.address.path != client.address.path and len(own.address.path) > 30
        assert own.ask("rows")["total"] == own.ask("rows", name="@local/given@1")["total"] == 1
        for name in ("@local/other", str(tmp_path / "other"), "other"):
            assert "doesn't show" in own.refusal("rows", name=name)
            assert "doesn't show" in own.refusal("diff", old=name)
            assert own.request(f"media?name={name}&row=0&path=0&form=file")[0] == 400
        assert "without a path" in own.refusal("names")
        where = f"text IN (FROM read_text('{tmp_path}/other/atdata.json'))"
        assert "only the table ds" in own.refusal("rows", choice={"where": where})
        for path in ("../_app.py", "..%2F_app.py", "_app.py", "api/media"):
            assert own.request(path)[0] in (404, 405)
        taken = subprocess.run(
            [sys.executable, "-m", "atdata", "view", "--port", str(own.address.port)],
            capture_output=True,
            text=True,
        )
        assert taken.returncode == 1 and "Leave --port out" in taken.stderr
    assert "doesn't show" in client.refusal("rows", name=str(tmp_path / "other"))


def test_nothing_in_a_dataset_runs_in_the_page(page, visit, client, index, tmp_path):
    fields = {MARKUP: MARKUP, "chat": [{"role": MARKUP, "content": MARKUP}], "odd": "\ud800"}
    members = {
        "json": json.dumps(fields).encode(),
        "svg": SVG,
        "html": MARKUP.encode(),
        "txt": MARKUP.encode(),
    }
    key = "<img src=x onerror=alert(1)>"
    path = shard(tmp_path / "a.tar", {f"{key}.{name}": data for name, data in members.items()})
    first = atdata.load_dataset(path, split="train")
    index.save("markup", first)
    index.save("markup", first.with_column(MARKUP, [MARKUP]), description=MARKUP, tags=[MARKUP])

    def is_text():
        assert page.locator("img[src=x], body script, [onload]").count() == 0 and page.title() != "ran"
        return MARKUP in page.locator("body").text_content()

    visit("markup", row=0)
    expect(page.locator("#statistics")).to_have_attribute("data-state", "ready")
    expect(page.locator("#sample .key")).to_have_text(key)
    expect(page.locator("#sample")).to_contain_text(SVG.decode())
    assert is_text()
    page.goto(f"{client.url}?name=@local/markup&tab=history")
    expect(page.locator(".difference")).to_be_visible()
    assert is_text()
    page.goto(client.url)
    expect(page.locator(".entry").first).to_be_visible()
    assert is_text()
    assert "TrustedHTML" in page.evaluate(
        "() => { try { document.body.innerHTML = 'a' } catch (e) { return e.message } }"
    )
    for place in (1, 2):
        address = f"media?name=@local/markup@1&row=0&path={place}&form="
        assert [client.request(address + form)[0] for form in ("small", "large", "play")] == [400] * 3
        _, headers, _ = client.request(address + "file")
        assert headers["content-type"] == "application/octet-stream"
        assert headers["content-disposition"].startswith("attachment")


def test_no_secret_of_the_storage_reaches_the_browser(tmp_path):
    atdata.write_dataset([{"n": n} for n in range(4)], tmp_path / "set", max_shard_samples=2)
    with FileServer(tmp_path / "set", query="sig=hidden1") as server:
        url = server.url.replace("//", "//me:hidden2@") + "/train-{000000..000001}.tar?sig=hidden1"
        with viewer(url) as own:
            answers = [own.request(f"api/{question}", {}) for question in ("about", "length", "statistics")]
            answers.append(own.request("api/rows", {"count": 1}))
            assert [status for status, _, _ in answers] == [200] * 4
            server.faults.append(Fault(".tar", float("inf"), status=403))
            answers += [own.request("api/sample", {"row": 3}), own.request("api/find", {"key": "none"})]
    assert b"train-000001.tar" in answers[4][2]
    assert b"hidden" not in b"".join(body for _, _, body in answers)


def test_damage_shows_in_its_own_cell_and_the_rest_go_on(page, tmp_path):
    members = {}
    for n in range(6):
        members |= {
            f"{n}.jpg": jpeg(seed=n)[: 900 if n == 1 else None],
            f"{n}.json": b"{" if n == 3 else b'{"a": 1}',
        }
    with viewer(shard(tmp_path / "a.tar", members)) as own:
        page.goto(own.url)
        expect(page.locator("[data-row='1'] .problem")).to_contain_text("truncated")
        expect(page.locator("[data-row='3'] .problem")).to_contain_text("sample '3': member 'json'")
        for row in (0, 2, 4, 5):
            expect(page.locator(f"[data-row='{row}'] img")).to_have_js_property("naturalWidth", 128)
        expect(page.locator("#statistics")).to_contain_text("1 damaged value")
        page.click("[data-row='3']")
        page.get_by_role("button", name="Drop").click()
        page.keyboard.press("Control+s")
        page.press("#save-name", "Enter")
        expect(page.locator("#sheet h2")).to_have_text("Saved as @local/dataset-corrected@1")
    assert atdata.load_dataset("@local/dataset-corrected", split="train").column("json.a").tolist() == [1] * 5


def test_a_changed_byte_and_a_missing_shard_spoil_only_their_rows(tmp_path):
    atdata.write_dataset([{"text": f"text {n}"} for n in range(9)], tmp_path, max_shard_samples=3)
    first = tmp_path / "train-000000.tar"
    first.write_bytes(first.read_bytes().replace(b"text 1", b"test 1"))
    with viewer(tmp_path) as own:
        (tmp_path / "train-000001.tar").unlink()
        rows = own.ask("rows")["rows"]
    assert [row["row"] for row in rows if row["error"]] == [1, 3, 4, 5] and len(rows) == 9
    assert "checksum" in rows[1]["error"] and "train-000001.tar" in rows[4]["error"]
