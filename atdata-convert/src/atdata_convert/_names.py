"""What a file's name says: which importer reads it, how it is compressed, and whether it is data at all."""

from __future__ import annotations

import re

from atdata import Importer
from atdata.errors import ArgumentError, PluginError
from atdata.kit.files import File, Suffixes, is_scratch, partition_texts, urls
from atdata.kit.hooks import compressions, every_answer, failures
from atdata_convert._formats.media import Media
from atdata_convert._formats.shards import Shards
from atdata_convert._inputs import Input, TableOptions

_STANDARD = {".bz2": "bz2", ".xz": "lzma"}
_LEFTOVER = re.compile(r"(^|/)(\.|(_temporary|_spark_metadata|__MACOSX|__pycache__)/)")
_PAPER = re.compile(
    r"(readme|licen[cs]e|citation|notice)s?(\.(txt|rst|cff|bib|html|pdf))?|licen[cs]e-[\w.-]+"
    r"|.*\.(md|py|ipynb|offsets|crc|lock)|thumbs\.db|desktop\.ini|_success|_(started|committed)_\w+"
    r"|_(common_)?metadata|dataset_infos?\.json|atdata\.json",
    re.IGNORECASE,
)


class Names:
    def __init__(self, table: TableOptions) -> None:
        self._table = table
        self._importers = every_answer("atdata_importers", Importer)
        for importer in self._importers:
            if not isinstance(getattr(importer, "suffixes", None), tuple):
                raise PluginError(
                    f"The importer '{importer.name}' needs `suffixes`, a tuple such as ('.xml',)."
                )
        self._compressions = {".zst": "zstd", ".zstd": "zstd"} | {
            suffix.removeprefix(".tar"): compression.name
            for compression in compressions()
            for suffix in compression.suffixes
            if suffix.startswith(".tar.")
        }
        self._suffixes = Suffixes()

    def bare(self, path: str) -> str:
        """Return a path without the suffix of its compression."""
        stem, dot, last = path.rpartition(".")
        suffix = dot + last.lower()
        standard = suffix in _STANDARD and not stem.lower().endswith(".tar")
        return stem if standard or suffix in self._compressions else path

    def stem(self, path: str) -> str:
        return re.sub(r"\.[^./]*$", "", self.bare(path))

    def extension(self, path: str) -> str:
        return self.bare(path)[len(self.stem(path)) + 1 :].lower()

    def importer(self, path: str) -> Importer | None:
        bare = self.bare(path).lower()
        return next((importer for importer in self._importers if bare.endswith(importer.suffixes)), None)

    def readable(self, path: str) -> bool:
        return is_zip(path) or self.importer(path) is not None

    def family(self, path: str) -> str | None:
        importer = self.importer(path)
        if importer is None:
            return None
        if isinstance(importer, Shards | Media):
            return "shards" if isinstance(importer, Shards) else "media"
        return "json" if self.extension(path) == "json" else "tables"

    def is_no_data(self, path: str) -> bool:
        """Whether a file is hidden, or of those that lie beside data."""
        if _LEFTOVER.search(path) or (self._suffixes.is_table(path) and is_scratch(path)):
            return True
        name = path.rpartition("/")[2]
        if not _PAPER.fullmatch(name):
            return False
        return (
            not name.lower().startswith("licen") or name.lower().endswith(".txt") or not self.importer(name)
        )

    def input(self, file: File, path: str, split: str) -> Input:
        suffix = "" if self.family(path) == "shards" else path[len(self.bare(path)) :].lower()
        compression = self._suffixes.named(self._compressions.get(suffix)) or _STANDARD.get(suffix)
        return Input(file, path, split, compression, partitions_of(path), self._table)

    def needed_importer(self, given: Input) -> Importer:
        importer = self.importer(given.path)
        if importer is None:
            raise ArgumentError(
                f"No importer reads {urls.redact(given.file.url)}, going by its name. {self.known()}"
            )
        return importer

    def known(self) -> str:
        known = ", ".join(dict.fromkeys(suffix for found in self._importers for suffix in found.suffixes))
        return (
            f"Names may end in {known} or .zip; a table's may go on with .gz, .zst, .bz2 or .xz. "
            f"Unpack any other archive.{failures()}"
        )


def is_zip(path: str) -> bool:
    return path.lower().endswith(".zip")


def partitions_of(path: str) -> tuple[tuple[str, str], ...]:
    return tuple((name, text or "") for name, text in partition_texts(path.split("/")[:-1]).items())
