"""The guide's back ends are right by the kits that it recommends."""

import ast
import re

import pytest

from support.installing import ROOT, python

ZIP_TESTS = """
class TestZipSource(atdata.testing.ReadOnlySourceTests):
    @pytest.fixture
    def folder(self):
        return "zipped://folder"

    @pytest.fixture
    def source(self, tmp_path):
        zipfile.ZipFile(tmp_path / "a.zip", "w").close()
        return ZipSource(tmp_path / "a.zip")

    @pytest.fixture
    def put(self, source):
        files = {}

        def put(path, data):
            files[f"folder/{path}"] = data
            with zipfile.ZipFile(source.archive, "w") as archive:
                for name in files:
                    archive.writestr(name, files[name])

        return put
"""


@pytest.mark.slow
def test_the_guides_examples_pass_the_kits(tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/plugins.md").read_text(), re.M | re.S)
    # Workers import this file too, so they must not run the examples again.
    code = "\n".join(blocks) + ZIP_TESTS
    kept = [
        node for node in ast.parse(code).body if isinstance(node, ast.Import | ast.ImportFrom | ast.ClassDef)
    ]
    (tmp_path / "test_guide.py").write_text("\n".join(map(ast.unparse, kept)))
    done = python("-m", "pytest", "-v", cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    passed = set(re.findall(r"::(Test\w+)::.*PASSED", done.stdout))
    assert passed == {"TestSqueezed", "TestFileIndex", "TestStacks", "TestZipSource"}
