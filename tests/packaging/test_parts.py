"""The atdata-* packages: each stands alone, and the root's bundle of them says the same as they do."""

import ast
import importlib
import re
import shutil
import sys
import tomllib
from importlib import metadata

import ml_dtypes
import numpy as np
import pytest
from numpy.typing import NDArray
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

import atdata
from atdata import _forwarded
from support.cloud import gcs_bucket, gcs_server, s3_bucket, s3_server  # noqa: F401
from support.installing import ROOT, copied, install, python, script

pytestmark = pytest.mark.xdist_group("parts")  # So that they are built once.


def settings_of(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())


BUNDLE = settings_of(ROOT)
PARTS = {path.parent.name: settings_of(path.parent) for path in sorted(ROOT.glob("atdata-*/pyproject.toml"))}
CORE = PARTS["atdata-core"]["project"]
PLUGINS = {name: part["project"] for name, part in PARTS.items() if name != "atdata-core"}


def libraries_of(plugin):
    return [library for library in PLUGINS[plugin]["dependencies"] if not library.startswith("atdata")]


def with_siblings(*plugins):
    """Return these plugins, and those that they need."""
    needed = {text.partition("==")[0] for name in plugins for text in PLUGINS[name]["dependencies"]}
    more = needed & PLUGINS.keys() - set(plugins)
    return with_siblings(*plugins, *more) if more else sorted(plugins)


@pytest.mark.parametrize("part", PARTS)
def test_all_have_one_version_python_and_licence(part):
    ours, bundle = PARTS[part]["project"], BUNDLE["project"]
    assert (ours["name"], ours["version"]) == (part, atdata.__version__)
    for key in ("version", "requires-python", "license"):
        assert ours[key] == bundle[key]
    assert (ROOT / part / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()


def test_the_bundle_needs_what_its_basic_parts_need_and_has_an_extra_for_each_other_library():
    bundle, basic = BUNDLE["project"], ("cache", "cli", "fsspec", "http", "webdataset", "workers")
    extras = {name.removeprefix("atdata-"): set(libraries_of(name)) for name in PLUGINS if libraries_of(name)}
    assert bundle["dependencies"] == sorted(set(CORE["dependencies"]).union(*map(extras.pop, basic)))
    for part in PARTS.values():
        for name, needed in part["project"].get("optional-dependencies", {}).items():
            extras[name] = extras.get(name, set()) | set(needed)
    extras["convert"] |= extras.pop("pandas") | extras["hub"]  # A card may say what to convert.
    extras["hub"] |= extras["parquet"]  # Most of the Hub's data is Parquet.
    assert {name: set(needed) for name, needed in bundle["optional-dependencies"].items()} == extras


def imported_by(plugin):
    trees = (ast.parse(path.read_text()) for path in (ROOT / plugin / "src").rglob("*.py"))
    nodes = [node for tree in trees for node in ast.walk(tree)]
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {*names, *(name.name for node in nodes if isinstance(node, ast.Import) for name in node.names)}


def forwarded_to(plugin):
    """Return the modules behind the names, such as `Index`, that it imports from `atdata`."""
    trees = (ast.parse(path.read_text()) for path in (ROOT / plugin / "src").rglob("*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree) if getattr(node, "module", "") == "atdata")
    names = {name.name for node in nodes for name in node.names} & _forwarded.NAMES.keys()
    return {_forwarded._MODULES[_forwarded.NAMES[name]] for name in names}


@pytest.mark.parametrize("plugin", PLUGINS)
def test_a_plugin_declares_the_siblings_that_it_imports_and_takes_only_their_public_modules(plugin):
    own = plugin.replace("-", "_")
    others = {
        name
        for name in imported_by(plugin) | forwarded_to(plugin)
        if name.startswith("atdata_") and name.split(".")[0] != own
    }
    assert [name for name in others if "._" in name] == []
    needed = {"atdata-core", *(name.split(".")[0].replace("_", "-") for name in others)}
    assert {f"{name}=={atdata.__version__}" for name in needed} <= set(PLUGINS[plugin]["dependencies"])


@pytest.mark.parametrize("plugin", PLUGINS)
def test_a_readme_says_how_to_install_all_that_its_plugin_needs(plugin):
    command = " ".join(f"./{name}" for name in ("atdata-core", *with_siblings(plugin)))
    assert f"`pip install {command}`" in " ".join((ROOT / plugin / "README.md").read_text().split())


def test_the_core_names_plugins_and_heavy_libraries_in_one_table():
    """The check of layers sees import statements. This one sees the names that are imported as text."""
    packages = "|".join(name.replace("-", "_") for name in PLUGINS)
    heavy = r"(import_module|require)\(\s*.(PIL|datasets|pandas|pyarrow|ray|torch|typer)\b"
    files = (ROOT / "atdata-core" / "src").rglob("*.py")
    named = rf"(?<!_answers\()(?<!hooks\[)\"({packages})[.\"]"  # A hook has the name of a package.
    found = [path.name for path in files if re.search(f"{named}|{heavy}", path.read_text())]
    assert found == ["_forwarded.py"]


def test_the_bundle_holds_every_package_and_entry_point():
    def packages(settings):
        return settings["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]

    assert sorted(packages(BUNDLE)) == [f"{name}/{path}" for name in PARTS for path in packages(PARTS[name])]

    def points(project):
        return [
            (group, *point) for group, own in project.get("entry-points", {}).items() for point in own.items()
        ]

    assert sorted(points(BUNDLE["project"])) == sorted(
        p for plugin in PLUGINS.values() for p in points(plugin)
    )
    assert [project["scripts"] for project in PLUGINS.values() if "scripts" in project] == [
        BUNDLE["project"]["scripts"]
    ]


def private_names(code):
    """Return what the code takes from atdata that atdata doesn't export."""
    tree, used, aliases = ast.parse(code), set(), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            above = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            used |= {above + name.name for name in node.names}
            aliases |= {name.asname or name.name: above + name.name for name in node.names}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and "(" not in ast.unparse(node):
            first, dot, rest = ast.unparse(node).partition(".")
            used.add(aliases.get(first, "") + dot + rest)
    return sorted(name for name in used if name.startswith("atdata.") and not is_public(name))


def is_public(dotted):
    _, *names = dotted.split(".")
    if any(name.startswith("_") and not name.endswith("__") for name in names):
        return False
    if len(names) > 2 and (ROOT / "atdata-core/src/atdata" / names[0] / f"{names[1]}.py").exists():
        return names[2] in importlib.import_module(f"atdata.{names[0]}.{names[1]}").__all__
    if len(names) > 1 and isinstance(getattr(atdata, names[0], None), type(sys)):
        return names[1] in importlib.import_module(f"atdata.{names[0]}").__all__
    return hasattr(atdata, names[0])


def test_plugins_use_only_public_names():
    folders = [*(ROOT / name / "src" for name in PLUGINS), ROOT / "examples" / "plugins"]
    files = [path for folder in folders for path in folder.rglob("*.py")]
    assert len(files) > len(folders)
    assert {str(path): names for path in files if (names := private_names(path.read_text()))} == {}


@pytest.mark.parametrize(
    "code",
    [
        "import atdata._storage.urls",
        "from atdata.errors import _warn",
        "from atdata.plugins import Extensions",
        "from atdata.kit.files import Any",
        "import atdata as a; a.plugins._source",
        "from atdata import errors; errors._suggest",
    ],
)
def test_a_private_name_would_be_noticed(code):
    assert private_names(code)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """Each part, built alone (an sdist, then a wheel of that) and installed in a folder of its own."""
    found = {}
    for name in PARTS:
        folder = tmp_path_factory.mktemp(name)
        python("-m", "build", "--no-isolation", "--outdir", folder, copied(ROOT / name, folder))
        found[name] = install(folder / "site", *folder.glob("*.whl"))
    return found


def libraries(requirements, folder):
    """Link into a folder these libraries and those that they need, and nothing else that is installed."""
    folder.mkdir()
    wanted, seen = [Requirement(text) for text in requirements], set()
    while wanted:
        requirement = wanted.pop()
        if (key := (canonicalize_name(requirement.name), *sorted(requirement.extras))) in seen:
            continue
        seen.add(key)
        found = metadata.distribution(requirement.name)
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (folder / top).exists():
                (folder / top).symlink_to(found.locate_file(top))
        for needed in map(Requirement, found.requires or ()):
            if not needed.marker or any(
                needed.marker.evaluate({"extra": e}) for e in ("", *requirement.extras)
            ):
                wanted.append(needed)
    return folder


@pytest.fixture
def beside_the_core(parts, tmp_path):
    """Run code with only the core, at most one plugin, and what they declare."""

    def run(code, plugin=None, with_libraries=True):
        plugins = with_siblings(plugin) if plugin else []
        needs = CORE["dependencies"] + [
            text for name in plugins for text in libraries_of(name) * with_libraries
        ]
        path = [*(parts[name] for name in ("atdata-core", *plugins)), libraries(needs, tmp_path / "site")]
        start = f"""
        import atdata, importlib.metadata
        assert atdata.__file__.startswith({str(parts["atdata-core"])!r})
        names = [found.name for found in importlib.metadata.distributions()]
        assert sorted(n for n in names if n.startswith("atdata")) == {sorted(["atdata-core", *plugins])}
        """
        # -S leaves out site-packages, where the bundle is.
        done = script(start + code, "-S", cwd=tmp_path, path=path)
        assert "AtdataWarning" not in done.stderr
        return done.stdout.splitlines()

    return run


@pytest.mark.slow
def test_each_wheel_has_its_package_its_type_mark_and_nothing_else(parts):
    for name, site in parts.items():
        package = "atdata" if name == "atdata-core" else name.replace("-", "_")
        assert [
            path.name for path in site.iterdir() if path.name != "bin" and path.suffix != ".dist-info"
        ] == [package]
        assert (site / package / "py.typed").exists()


@pytest.mark.slow
def test_the_core_works_alone(beside_the_core):
    code = """
        print(atdata.write_dataset([{"a": 1}], "set", compression="gzip")["train"][0].a)
        ds = atdata.load_dataset("set", split="train")
        print([batch.a for batch in ds.map(dict).shuffled(2, seed=0)], ds.column("a"))
        for call in (
            lambda: atdata.load_dataset("s3://bucket/a.tar"),
            lambda: atdata.load_dataset("http://127.0.0.1:1/a.tar"),
            lambda: atdata.load_dataset("@local/a"),
            lambda: atdata.mix([ds]),
            lambda: ds.pack("a", 8),
            lambda: ds.ordered(atdata.Budget("a", 8)),
            lambda: list(ds.ordered(num_workers=2)),
        ):
            try:
                call()
            except atdata.AtdataError as error:
                print("install" in str(error).lower())
    """
    assert beside_the_core(code) == ["1", "[[1]] [1]", *["True"] * 7]


@pytest.mark.parametrize(
    ("plugin", "code", "printed"),
    [
        ("mix", "len(atdata.mix([ds, ds], tag='source').column('source'))", "4"),
        ("join", "atdata.join([ds, ds.map(lambda row: {'b': 3})])[0].b", "3"),
        ("batching", "len(ds.pack('a', 4)), len(list(ds.ordered(atdata.Budget('a', 2))))", "1 2"),
        ("workers", "[row.a for row in ds.map(dict).ordered(num_workers=2)]", "[[1, 2], [3]]"),
        ("edit", "atdata.purge('set', ['000000']), len(atdata.load_dataset('set')['train'])", "None 1"),
        ("fsspec", "len(atdata.write_dataset(ds, 'memory://copy')['train'])", "2"),
        ("webdataset", "[row['__key__'] for row in ds.to_webdataset()]", "['000000', '000001']"),
    ],
)
@pytest.mark.slow
def test_a_plugin_works_beside_the_core(plugin, code, printed, beside_the_core):
    code = f"""
        ds = atdata.write_dataset([{{"a": [1, 2]}}, {{"a": [3]}}], "set")["train"]
        print({code})
    """
    assert beside_the_core(code, f"atdata-{plugin}") == [printed]


@pytest.mark.slow
def test_the_index_works_beside_the_core(beside_the_core):
    code = """
        atdata.local.LocalIndex().save("a", atdata.write_dataset([{"a": 1}], "set"))
        print(atdata.load_dataset("@local/a", split="train")[0].a)
    """
    assert beside_the_core(code, "atdata-index-sqlite") == ["1"]


@pytest.mark.parametrize("store", ["s3", "gcs"])
@pytest.mark.slow
def test_a_store_works_beside_the_core(store, beside_the_core, request):
    bucket = request.getfixturevalue(f"{store}_bucket")
    code = f"""
        atdata.write_dataset([{{"a": 1}}], "{bucket.url}/set", storage_options={bucket.options})
        print(atdata.load_dataset("{bucket.url}/set", split="train", storage_options={bucket.options})[0].a)
    """
    assert beside_the_core(code, f"atdata-{store}") == ["1"]


@pytest.fixture
def reads_of_what_the_codecs_wrote(tmp_path):
    @atdata.packable
    class Photo:
        value: Image.Image

    @atdata.packable
    class Embedding:
        value: NDArray[ml_dtypes.bfloat16]

    atdata.write_dataset([Photo(Image.new("L", (2, 2)))], tmp_path / "image")
    atdata.write_dataset([Embedding(np.ones(2, ml_dtypes.bfloat16))], tmp_path / "bfloat16")
    for name, option in (("cbor", "codec"), ("zstd", "compression")):
        [shard] = atdata.write_dataset([{"value": 1}], tmp_path / name, **{option: name})["train"].shard_list
        (tmp_path / f"bare-{name}").mkdir()
        shutil.copy(shard, tmp_path / f"bare-{name}")
    return """
        for name in ("image", "bfloat16", "cbor", "zstd", "bare-cbor", "bare-zstd"):
            try:
                [sample] = atdata.load_dataset(name, split="train").ordered(on_error="warn")
                print(type(sample.value).__name__)
            except atdata.errors.NotInstalledError as error:
                print("extra 'codecs'" in str(error))
    """


@pytest.mark.slow
def test_the_codecs_work_beside_the_core(beside_the_core, reads_of_what_the_codecs_wrote):
    found = beside_the_core(reads_of_what_the_codecs_wrote, "atdata-codecs")
    assert found == ["Image", "ndarray", "int", "int", "int", "int"]


@pytest.mark.parametrize("plugin", [None, "atdata-codecs"], ids=["no plugin", "no libraries"])
@pytest.mark.slow
def test_without_the_codecs_their_data_says_what_to_install(
    plugin, beside_the_core, reads_of_what_the_codecs_wrote
):
    assert beside_the_core(reads_of_what_the_codecs_wrote, plugin, with_libraries=False) == ["True"] * 6
