"""Plugins found through entry points, some of them broken."""

import textwrap

import pytest

from support.installing import install, script

MODULES = {
    "b_rule": """
        import atdata
        @atdata.hookimpl
        def atdata_detect_split(path): return "b"
    """,
    "a_rule": """
        import atdata
        @atdata.hookimpl
        def atdata_detect_split(path): return "a" if path.startswith(("a", "mine")) else None
    """,
    "eager": """
        import atdata
        @atdata.packable
        class Probe:
            number: int
        PACKED = Probe(1).packed  # This calls the hooks, before those below exist.
        class Eager(atdata.Codec):
            name = "eager"
            def encode(self, data): return repr(data).encode()
            def decode(self, payload): return {"number": 7}
        @atdata.hookimpl
        def atdata_codecs(): return [Eager()]
    """,
    "_absent_library": "import a_library_that_is_absent",
    "_exits": "raise SystemExit('wrong platform')",
    "_syntax": "def (",
    "_misspelled": """
        import atdata
        @atdata.hookimpl
        def atdata_detect_splits(path): return "never"
    """,
    "_hookless": "",
    "_wrong_answer": """
        import atdata
        @atdata.hookimpl
        def atdata_codecs(): return [42]
    """,
}
SAID = {
    "absent_library": "failed to import (ModuleNotFoundError: No module named 'a_library_that_is_absent')",
    "exits": "failed to import (SystemExit: wrong platform)",
    "syntax": "failed to import (SyntaxError",
    "misspelled": "has the unknown hook 'atdata_detect_splits' (the nearest is 'atdata_detect_split')",
    "hookless": "has no function marked @atdata.hookimpl",
    "wrong_answer": "answered atdata_codecs with the int 42, which is no Codec",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    (project / "assorted").mkdir()
    for name, code in {"__init__": "", **MODULES}.items():
        (project / "assorted" / f"{name}.py").write_text(textwrap.dedent(code))
    points = "\n".join(f'{name.lstrip("_")} = "assorted.{name}"' for name in MODULES)
    (project / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        f'[project]\nname = "assorted"\nversion = "1"\n[project.entry-points.atdata]\n{points}\n'
    )
    return install(tmp_path_factory.mktemp("site"), project)


def test_each_broken_plugin_is_named_once_and_the_rest_works(site, tmp_path):
    code = """
        import atdata
        for codec in ("msgpack", "cbor"):
            print(atdata.write_dataset([{"a": 1}], codec, codec=codec)["train"][0].a)
    """
    done = script(code, "-Walways::UserWarning", cwd=tmp_path, path=[site])
    assert done.stdout == "1\n1\n"
    assert done.stderr.count("AtdataWarning") == len(SAID)
    for name, said in SAID.items():
        assert f"The plugin '{name}' {said}" in done.stderr


def test_a_broken_plugin_is_named_when_nothing_handles_something(site, tmp_path):
    code = """
        import atdata, fractions
        @atdata.packable
        class Share:
            part: fractions.Fraction
        for use in (
            lambda: atdata.load_dataset("unheard://bucket/a.tar"),
            lambda: atdata.load_dataset("@unheard/a"),
            lambda: atdata.write_dataset([{}], "a", codec="unheard"),
            lambda: atdata.write_dataset([{}], "a", compression="unheard"),
            lambda: atdata.write_dataset([Share(fractions.Fraction())], "a"),
        ):
            try:
                use()
            except atdata.AtdataError as error:
                print("'absent_library' failed to import" in str(error))
    """
    assert script(code, cwd=tmp_path, path=[site]).stdout == "True\n" * 5


def test_run_time_plugins_come_before_installed_ones_by_name_before_built_ins(site, tmp_path):
    for name in ("a.tar", "mine.tar", "test.tar"):
        (tmp_path / name).write_bytes(bytes(1024))
    code = """
        import atdata
        atdata.plugins.register(atdata.SplitRules({"mine": "mine.tar"}))
        print({name: ds.shard_list[0].rpartition("/")[2] for name, ds in atdata.load_dataset("./").items()})
    """
    expected = {"a": "a.tar", "b": "test.tar", "mine": "mine.tar"}
    assert script(code, cwd=tmp_path, path=[site]).stdout == f"{expected}\n"


@pytest.mark.parametrize("first", ["assorted.eager", "atdata"])
def test_a_plugin_may_use_atdata_while_it_is_imported(first, site, tmp_path):
    code = (
        f"import {first}, atdata; print(atdata.write_dataset([{{}}], 'a', codec='eager')['train'][0].number)"
    )
    assert script(code, cwd=tmp_path, path=[site]).stdout == "7\n"


def test_a_plugin_that_is_on_the_path_twice_counts_once(site, tmp_path):
    (again := tmp_path / "again").symlink_to(site)
    code = "import atdata; print(atdata.write_dataset([{}], 'a', codec='eager')['train'][0].number)"
    assert script(code, cwd=tmp_path, path=[site, again]).stdout == "7\n"


def test_importing_atdata_imports_no_plugin(site, tmp_path):
    done = script("import atdata, sys; print('assorted' in sys.modules)", cwd=tmp_path, path=[site])
    assert (done.stdout, done.stderr) == ("False\n", "")


@pytest.mark.slow
def test_a_plugins_library_is_imported_only_when_a_dataset_needs_it(tmp_path):
    write = """
        import atdata, ml_dtypes, numpy as np
        from numpy.typing import NDArray
        from PIL import Image
        for name, annotation, value in (
            ("array", NDArray[np.float32], np.ones(2, np.float32)),
            ("image", Image.Image, Image.new("L", (2, 2))),
            ("bfloat16", NDArray[ml_dtypes.bfloat16], np.ones(2, ml_dtypes.bfloat16)),
        ):
            Sample = atdata.packable(type("Sample", (), {"__annotations__": {"value": annotation}}))
            atdata.write_dataset([Sample(value)], name)
    """
    read = """
        import atdata, pickle, sys
        for name in ("array", "image", "bfloat16"):
            list(pickle.loads(pickle.dumps(atdata.load_dataset(name, split="train"))))
            print(*sorted({"PIL", "ml_dtypes", "cbor2", "zstandard", "pytest"} & set(sys.modules)))
    """
    script(write, cwd=tmp_path)
    assert script(read, cwd=tmp_path).stdout == "\nPIL\nPIL ml_dtypes\n"
