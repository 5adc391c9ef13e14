"""A tokenizer's own ids for plain text, from the quickest library that is seen to give them."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from atdata.errors import ArgumentError, AtdataError, require
from atdata.kit.samples import describe

Ids = list[NDArray[Any]]
_PROBES = (
    "", " ", "a", " a  b   c\t\td \n\n e\r\n", "\n\n\n", "It's, I'LL, we've: don\u2019t 'say' \"so\"!!! ...",
    "1 12 123 1234 12345678 3.14e-5 x86_64 $1,000", "camelCase HTTPServer snake_case a/b\\c d.e/f?g=h#i",
    "naïve nai\u0308ve Ǆ ﬁ ß İ ½ ²", "你好、世界。日本語のテキスト 한국어 ไทย", "Привет, мир! مرحبا नमस्ते",
    "👩\u200d👧 🎉🎉 \u00a0\u2003\u200b\ufeff\u2028x", "def f(x):\n    return [x]\n\n\n\t}",
    "=" * 300 + " " * 300 + "a" * 300, *(f"{c}a{c}b {c}{c} 1{c}\n" for c in map(chr, range(128))),
)  # fmt: skip
_FIRST_CHECKED, _SHARE_CHECKED = 1 << 16, 200
"""The reference also encodes the first characters, and one in this many after them."""
_UNTRIED, _AGREED, _DIFFERS = range(3)


class Encoder:
    """Holds a tokenizer of `tokenizers` or `transformers`, which is the reference."""

    def __init__(self, tokenizer: Any) -> None:
        tokenizers = require("tokenizers", extra="text", purpose="tokenize")
        self.name = type(tokenizer).__name__
        if isinstance(tokenizer, str | os.PathLike):
            self.name, tokenizer = (
                os.path.basename(os.path.normpath(tokenizer)),
                _loaded(os.fspath(tokenizer)),
            )
        self.wrapper: Any = None if isinstance(tokenizer, tokenizers.Tokenizer) else tokenizer
        if self.wrapper is not None and not hasattr(tokenizer, "apply_chat_template"):
            raise ArgumentError(
                f"tokenizer must be a name, a path, or a tokenizer of tokenizers or transformers, not "
                f"{describe(tokenizer)}."
            )
        self.wrapper = getattr(self.wrapper, "tokenizer", self.wrapper)  # A processor holds one.
        self._backend: Any = (
            tokenizer if self.wrapper is None else getattr(self.wrapper, "backend_tokenizer", None)
        )
        if self._backend is not None:  # A copy, since a tokenizer may be set to pad, or to cut texts short.
            self._backend = tokenizers.Tokenizer.from_str(self._backend.to_str())
            self._backend.no_padding(), self._backend.no_truncation()
        vocabulary = (self._backend if self.wrapper is None else self.wrapper).get_vocab()
        self.highest: int = max(vocabulary.values())
        self.dtype = np.min_scalar_type(self.highest)
        whole = self._backend.to_str() if self._backend else repr(sorted(vocabulary.items()))
        template = getattr(self.wrapper, "chat_template", None)
        self.digest = xxhash.xxh3_64_hexdigest(f"{whole}{template}{self.end}".encode())[:12]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_quick"}

    @cached_property
    def end(self) -> int | None:
        """The end token, unless there is none or the tokenizer adds it by itself."""
        token = getattr(self.wrapper, "eos_token_id", None)
        return None if self.reference([""])[0][-1:] == [token] else token

    def reference(self, texts: Sequence[str]) -> list[list[int]]:
        if self.wrapper is None:
            return [found.ids for found in self._backend.encode_batch_fast(texts)]
        unwanted = {"return_attention_mask": False, "return_token_type_ids": False}
        return self.wrapper(list(texts), verbose=False, **unwanted)["input_ids"]

    def __call__(self, texts: Sequence[str], eos: bool) -> Ids:
        end = [self.end] if eos and self.end is not None else []
        found: list[Any] = self._quick(texts, end) if self._quick else [None] * len(texts)
        if rest := [n for n, ids in enumerate(found) if ids is None]:
            for n, ids in zip(rest, self.reference([texts[n] for n in rest]), strict=True):
                found[n] = np.array(ids + end, self.dtype)
        return found

    @cached_property
    def _quick(self) -> _Quick | None:
        """gigatoken is many times quicker, for the tokenizers that it knows."""
        if self._backend is None:
            return None
        with suppress(ImportError, RuntimeError, ValueError):
            import gigatoken

            engine = gigatoken.Tokenizer.from_json(self._backend.to_str())
            # It leaves out the tokens that a tokenizer puts round each text.
            [framed], bare = self.reference(["a"]), engine.encode("a").tolist()
            start = next((n for n in range(len(framed)) if framed[n : n + len(bare)] == bare), 0)
            quick = _Quick(engine, framed[:start], framed[start + len(bare) :], self.reference, self.dtype)
            special = [token.content for token in self._backend.get_added_tokens_decoder().values()]
            if all(quick.agrees([*_PROBES, *(f"{t}a{t} {t}\n{t}b {t}" for t in special)])):
                return quick
        return None


class _Quick:
    """Encodes only texts whose every character it has been tried on, and is checked as it goes."""

    def __init__(
        self,
        engine: Any,
        before: list[int],
        after: list[int],
        reference: Callable[[Sequence[str]], list[list[int]]],
        dtype: np.dtype[Any],
    ) -> None:
        self._engine, self._before, self._after, self._reference, self._dtype = (
            engine,
            before,
            after,
            reference,
            dtype,
        )
        self._characters = np.full(0x110000, _UNTRIED, np.uint8)
        self._characters[:128] = _AGREED
        self._credit, self._lock = float(_FIRST_CHECKED), threading.Lock()

    def __call__(self, texts: Sequence[str], end: list[int]) -> list[NDArray[Any] | None]:
        """Return None for each text that it leaves to the reference."""
        with self._lock:
            trusted = [n for n, text in enumerate(texts) if text.isascii() or self._knows(text)]
            ours = self._encoded(some := [texts[n] for n in trusted], end)
            self._check(some, ours, end)
        found = dict(zip(trusted, ours, strict=True))
        return list(map(found.get, range(len(texts))))

    def _encoded(self, texts: list[str], end: list[int]) -> Ids:
        if not texts:
            return []
        rows, after = self._engine.encode_batch(texts).layout, self._after + end
        bounds, framing = np.asarray(rows.offsets), len(self._before) + len(after)
        ids = np.asarray(rows.content.data)[bounds[0] : bounds[-1]].astype(self._dtype)
        bounds = bounds - bounds[0]
        if framing:
            places = np.repeat(
                np.stack([bounds[:-1], bounds[1:]], 1), [len(self._before), len(after)], axis=1
            )
            ids = np.insert(ids, places.reshape(-1), np.tile(self._before + after, len(texts)))
        cuts = (bounds + framing * np.arange(len(bounds))).tolist()
        return [ids[start:stop] for start, stop in pairwise(cuts)]

    def agrees(self, texts: list[str]) -> list[bool]:
        pairs = zip(self._encoded(texts, []), self._reference(texts), strict=True)
        return [ours.tolist() == theirs for ours, theirs in pairs]

    def _knows(self, text: str) -> bool:
        """Libraries differ in their tables of letters and spaces, so each new character is tried."""
        codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
        codes = codes[codes >= 128]
        if len(new := np.unique(codes[self._characters[codes] == _UNTRIED])):
            tried = self.agrees([f"{c}a{c}B {c}{c} 1{c}.{c}'s  {c}\n" for c in map(chr, new.tolist())])
            self._characters[new] = np.where(tried, _AGREED, _DIFFERS)
        return bool((self._characters[codes] == _AGREED).all())

    def _check(self, texts: list[str], found: Ids, end: list[int]) -> None:
        self._credit, chosen = self._credit + sum(map(len, texts)) / _SHARE_CHECKED, list[str]()
        while len(chosen) < len(texts) and self._credit > 0:
            self._credit -= len(texts[len(chosen)]) + 1
            chosen.append(texts[len(chosen)])
        for text, ours, theirs in zip(chosen, found, self._reference(chosen) if chosen else (), strict=False):
            if ours.tolist() != theirs + end:
                raise AtdataError(
                    f"gigatoken and the tokenizer itself give different ids for the text that starts with "
                    f"{text[:40]!r}, so none of its ids can be trusted. Uninstall gigatoken, and write the "
                    "dataset afresh."
                )


def _loaded(name: str) -> Any:
    try:
        if os.path.isfile(name):
            return require("tokenizers", extra="text", purpose="tokenize").Tokenizer.from_file(name)
        auto = require("transformers", extra="text", purpose="A tokenizer by name").AutoTokenizer
        return auto.from_pretrained(name, trust_remote_code=False)
    except AtdataError:
        raise
    except Exception as error:  # tokenizers raises no narrower class.
        raise ArgumentError(
            f"No tokenizer could be loaded from {name!r}: {error} Pass a model's name on the Hub, its "
            "folder, or a tokenizer."
        ) from error
