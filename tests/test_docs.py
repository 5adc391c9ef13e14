"""The examples in the manual and in the docstrings run, and the manual's links lead somewhere."""

import doctest
import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import atdata
from support.tars import rows

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("atdata-*/README.md")])
BLOCK = re.compile(r"(?:<!-- tested in (\S+) -->\n)?^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=name_of)
def test_a_page_s_examples_run(page, tmp_path):
    script = []
    for tested_in, code in BLOCK.findall(page.read_text()):
        if tested_in:
            assert (ROOT / tested_in).is_file()
            compile(code, page.name, "exec")
        else:
            script.append(code)
    (tmp_path / "example.py").write_text("\n".join(script))
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("examples/plugins/*/README.md"))], ids=name_of)
def test_a_page_s_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_page_installs_atdata_by_name(page):
    assert re.findall(r"atdata\[|install ['\"]?atdata", page.read_text()) == []


def test_the_site_s_navigation_has_each_page():
    listed = set(re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text()))
    assert {page.name for page in ROOT.glob("docs/*.md")} - listed == set()


def test_the_docstrings_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"atdata": atdata, "ds": atdata.write_dataset(rows(10), tmp_path / "ten")["train"]}
    source = Path(atdata.__file__).parent
    results = []
    for module in pkgutil.walk_packages([str(source)], "atdata."):
        path = Path(module.module_finder.find_spec(module.name).origin)
        if path.suffix == ".py" and ">>> " in path.read_text():
            results.append(doctest.testmod(importlib.import_module(module.name), extraglobs=names))
    assert sum(result.attempted for result in results) > 5
    assert not any(result.failed for result in results)


def test_the_demo_learns_the_digits(tmp_path):
    command = [sys.executable, ROOT / "examples" / "digits.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"test accuracy: ([\d.]+)%", output)[1]) > 94
    assert "samples per second" in output
