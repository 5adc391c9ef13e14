"""MkDocs hooks that add the API reference, and the files outside docs/ that the manual links to."""

import ast
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
CORE = ROOT / "atdata-core/src/atdata"
OUTSIDE = re.compile(r"\]\(\.\./([^)#]+?)/?(#[^)]*)?\)")

# Users get instances of the last two, and have no need to import them.
ALSO = ["atdata.S3Source", "atdata._reading.iterator.DatasetIterator", "atdata_names.Entry"]
# A plugin gets these from the kit and passes them back.
HANDLES = {"atdata.kit.Destination", "atdata.kit.Plan"}


class FencedExamples(griffe.Extension):
    """Marks a docstring's examples as code. Markdown would take their `>>>` for a quotation."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value)


def reference(name):
    """Return the page of one public module: its docstring, and that of each name in its `__all__`."""
    module = "atdata" if name == "atdata" else f"atdata.{name}"
    path = CORE.parent.joinpath(*module.split("."))
    tree = ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text())
    assigned = {
        ast.unparse(node.targets[0]): node.value for node in tree.body if isinstance(node, ast.Assign)
    }
    hooks = [node.name for node in tree.body if getattr(node, "name", "").startswith("atdata_")]
    names = {*ast.literal_eval(assigned["__all__"]), *hooks} - {"errors", "plugins"}
    paths = [f"{module}.{each}" for each in names] + ALSO * (name == "atdata")
    lines = [f"# {module}", ast.get_docstring(tree)]
    for each in sorted(paths, key=lambda each: each.rpartition(".")[2].lower()):
        bare = "\n    options: {members: false, merge_init_into_class: false}"
        lines.append(f"::: {each}" + bare * (each in HANDLES))
    return "\n\n".join(lines)


def page_of(target):
    return target if target.endswith(".md") else f"examples/{Path(target).stem}.md"


def copy_of(target):
    """Return a page of the repository as it is, and a program or a folder of them as listings."""
    path = ROOT / target
    if path.suffix == ".md":
        return path.read_text().replace("](docs/", "](")
    files = sorted([*path.glob("*.toml"), *path.rglob("*.py")]) if path.is_dir() else [path]
    listings = (
        f"`{file.relative_to(ROOT)}`\n\n````{file.suffix[1:]}\n{file.read_text()}````" for file in files
    )
    return "\n\n".join([f"---\nsearch: {{exclude: true}}\n---\n# {path.name}", *listings])


def on_files(files, config):
    linked = {
        target for page in files.documentation_pages() for target, _ in OUTSIDE.findall(page.content_string)
    }
    pages = {page_of(target): copy_of(target) for target in linked}
    pages |= {f"api/{name}.md": reference(name) for name in re.findall(r"api/(\w+)\.md", str(config.nav))}
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown, **_):
    return OUTSIDE.sub(lambda link: f"]({page_of(link[1])}{link[2] or ''})", markdown)
