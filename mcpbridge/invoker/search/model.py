"""A sentence-embedding model in ONNX, on this machine. All that the extra `embeddings` brings is imported here."""

import asyncio
import atexit
import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mcpbridge.core.errors import ConfigError, describe
from mcpbridge.core.runtime.installation import command_for_extra
from mcpbridge.core.runtime.system import after_fork

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_REVISIONS = {DEFAULT_MODEL: "751bff37182d3f1213fa05d7196b954e230abad9"}
_MODEL_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_TOKENIZER_FILE = "tokenizer.json"
_NEEDED_FILES = f"must hold {_TOKENIZER_FILE} and one of: {', '.join(_MODEL_FILES)}"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MOST_TOKENS = 256
_EXIT_SECONDS = 10


class _NativeWork:
    """Holds Python's exit back until ONNX Runtime has returned. A daemon thread that is inside aborts the process."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running, self._is_exiting = 0, False

    def __enter__(self) -> None:
        with self._changed:
            if self._is_exiting:
                raise asyncio.CancelledError
            self._running += 1

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._running -= 1
            self._changed.notify_all()

    def finish(self) -> None:
        with self._changed:
            self._is_exiting = True
            self._changed.wait_for(lambda: not self._running, _EXIT_SECONDS)


_native_work = _NativeWork()
atexit.register(_native_work.finish)
after_fork(lambda: _NativeWork.__init__(_native_work))


class LocalModel:
    """Turns texts into vectors. Nothing is downloaded or loaded until `load` or the first call, which block.

    Args:
        source: A folder, or the name of a Hugging Face repository.

    Raises:
        ImportError: The extra is not installed.
        ConfigError: `source` is neither, or the folder lacks a file.
    """

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.name = os.fspath(source)
        self._files: tuple[str, str] | None = None
        folder = Path(source).expanduser().absolute()
        if self.name and folder.is_dir():
            self.name, self._files = str(folder), _files_in(folder)
        elif not isinstance(source, str) or not _REPOSITORY.fullmatch(source):
            raise ConfigError(f"The embedding model {self.name!r} is no folder, and no Hugging Face name (owner/name).")
        if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub", "numpy"))):
            raise ImportError(f"Search by meaning needs an extra: {command_for_extra('embeddings')}")
        self._loading = threading.Lock()
        self._embed: Callable[[str], Any] | None = None

    def load(self) -> Callable[[str], Any]:
        with self._loading:
            if self._embed is None:
                files = self._files or _downloaded(self.name)
                with _native_work:
                    self._embed = _loaded(*files)
            return self._embed

    def __call__(self, texts: Sequence[str]) -> list[Any]:
        embed, vectors = self.load(), []
        # One at a time: padding is wasted work, and a quantized model's vectors depend on the rest of their batch.
        for text in texts:
            with _native_work:
                vectors.append(embed(text))
        return vectors


def _files_in(folder: Path) -> tuple[str, str]:
    models = [folder / name for name in _MODEL_FILES if (folder / name).is_file()]
    if not models or not (folder / _TOKENIZER_FILE).is_file():
        raise ConfigError(f"The folder {folder} {_NEEDED_FILES}.")
    return str(models[0]), str(folder / _TOKENIZER_FILE)


def _downloaded(repository: str) -> tuple[str, str]:
    """What was downloaded before is used without asking the network."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors, hf_hub_download

    fetch = partial(hf_hub_download, repository, revision=_REVISIONS.get(repository))
    for name in _MODEL_FILES:
        with suppress(errors.LocalEntryNotFoundError):
            return fetch(name, local_files_only=True), fetch(_TOKENIZER_FILE, local_files_only=True)
    try:
        for name in _MODEL_FILES:
            with suppress(errors.RemoteEntryNotFoundError):
                return fetch(name), fetch(_TOKENIZER_FILE)
    except Exception as error:  # its own, the system's or its HTTP library's
        raise ConfigError(
            f"The model {repository!r} is no folder here, and could not be fetched from Hugging Face. "
            f"Without a network, give a folder that holds it. {describe(error)}"
        ) from error
    raise ConfigError(f"The repository {repository!r} {_NEEDED_FILES}.")


def _loaded(model_file: str, tokenizer_file: str) -> Callable[[str], Any]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it reports to Microsoft unless told before its import
    import numpy
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(tokenizer_file).compile()
    truncation = Truncation(max_length=_MOST_TOKENS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # indexing must leave the other cores to the calls
    session = onnxruntime.InferenceSession(model_file, options, providers=["CPUExecutionProvider"])
    wanted = [each.name for each in session.get_inputs()]

    def embed(text: str) -> Any:
        ids = numpy.array([tokenizer.encode(text, padding=None, truncation=truncation).ids], dtype=numpy.int64)
        given = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        by_token = session.run(None, {name: given[name] for name in wanted})[0][0]
        return numpy.atleast_2d(by_token).mean(axis=0).tolist()

    return embed
