"""Embeds text with a small local model, which is downloaded once. Needs the extra `embeddings`."""

import asyncio
import atexit
import functools
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from evalgate.schema.errors import Aborted, ConfigError, GraderError, Unavailable
from evalgate.schema.text import quote, shorten
from evalgate.tracing.workers import in_thread, lease_worker

# Both libraries read these as they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import huggingface_hub
import numpy
import onnxruntime
from huggingface_hub import constants
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
# Pinned, so that a change on the hub moves nobody's values, and a cached copy needs no request.
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
# Not the quantized weights, whose values depend on the processor.
_FILES = ("tokenizer.json", "onnx/model.onnx")
_DOWNLOAD = f"hf download {MODEL} {' '.join(_FILES)} --revision {_REVISION}"
# The model's 256 tokens, less the two that mark a text's ends.
_WINDOW = 254
_MOST_UNKNOWN = 0.2
# How long a failed download stands, so that every case does not wait for one of its own.
_FAILURE_SECONDS = 60
_EXIT_SECONDS = 10


class _NativeCalls:
    """Holds up the exit while a thread is in native code: ending it there aborts the process."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running = 0
        self._is_closed = False

    @contextmanager
    def one(self) -> Iterator[None]:
        with self._changed:
            if self._is_closed:
                raise Unavailable("the process is exiting")
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._running, _EXIT_SECONDS)


_native = _NativeCalls()
atexit.register(_native.close)


class LocalModel:
    @_native.one()
    def __init__(self, tokenizer_file: str, weights_file: str) -> None:
        self._tokenizer = Tokenizer.from_file(tokenizer_file)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._start, self._end, self._unknown = map(
            self._tokenizer.token_to_id, ("[CLS]", "[SEP]", "[UNK]")
        )
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # Cases are graded side by side already, and a pool's threads spin while they wait.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            weights_file, options, providers=["CPUExecutionProvider"]
        )
        self._embed_window = functools.lru_cache(maxsize=1024)(self._run)

    async def embed(self, texts: list[str]) -> list[list[float]]:
        """Embed each text whole: a long one is the mean of its windows, weighted by length."""
        vectors = []
        for text in texts:
            ids = (await in_thread(self._encode, text)).ids
            starts = range(0, len(ids) or 1, _WINDOW)
            windows = [tuple(ids[start : start + _WINDOW]) for start in starts]
            parts = [await in_thread(self._embed_window, window) for window in windows]
            weights = [len(window) or 1 for window in windows]
            vectors.append(numpy.average(parts, axis=0, weights=weights).tolist())
        return vectors

    async def require_readable(self, text: str) -> None:
        """Raise GraderError for a text of words that the model lacks: all of those look alike."""
        tokens = await in_thread(self._encode, text)
        sizes = [end - start for start, end in tokens.offsets]
        unknown = sum(
            n for n, token in zip(sizes, tokens.ids, strict=True) if token == self._unknown
        )
        if unknown >= _MOST_UNKNOWN * sum(sizes):
            raise GraderError(
                f"the local model is for English, and cannot read {quote(text, 80)}. "
                "Give similarity() a multilingual model, with model= or embed=."
            )

    @_native.one()
    def _encode(self, text: str) -> Any:
        # The tokenizer refuses a lone surrogate.
        whole = text.encode(errors="replace").decode()
        return self._tokenizer.encode(whole, add_special_tokens=False)

    @_native.one()
    def _run(self, window: tuple[int, ...]) -> Any:
        ids = numpy.array([[self._start, *window, self._end]], dtype=numpy.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": numpy.ones_like(ids),
            "token_type_ids": numpy.zeros_like(ids),
        }
        mean = self._session.run(None, inputs)[0][0].mean(axis=0)
        return mean / numpy.linalg.norm(mean)


def require_cached(*, replaying: bool) -> None:
    """Raise ConfigError if the model would have to be downloaded, and may not be."""
    if (replaying or constants.HF_HUB_OFFLINE) and not all(map(_cached, _FILES)):
        cause = "--replay downloads nothing" if replaying else "HF_HUB_OFFLINE is set"
        raise ConfigError(
            f"similarity() needs the model {MODEL}, which is not in {constants.HF_HUB_CACHE}, and "
            f"{cause}. Fetch it first, and in CI cache that folder: {_DOWNLOAD}"
        )


class _Attempt(NamedTuple):
    model: "Future[LocalModel]"
    # When it failed, once it has.
    failed_at: list[float]


_attempts: list[_Attempt] = []
_lock = threading.Lock()


async def load() -> LocalModel:
    """Return the process's one model, which is loaded on a thread that belongs to no case."""
    with _lock:
        failed_at = _attempts[0].failed_at if _attempts else []
        if not _attempts or (failed_at and time.monotonic() - failed_at[0] > _FAILURE_SECONDS):
            _attempts[:] = [_Attempt(Future(), [])]
            # From here on, one waiter's cancellation does not cancel it for the others.
            _attempts[0].model.set_running_or_notify_cancel()
            with lease_worker() as worker:
                worker.start(functools.partial(_load, _attempts[0]))
        model = _attempts[0].model
    return model.result() if model.done() else await asyncio.wrap_future(model)


def _load(attempt: _Attempt) -> None:
    try:
        attempt.model.set_result(_open([_cached(name) or _download(name) for name in _FILES]))
    except Exception as error:
        attempt.failed_at.append(time.monotonic())
        attempt.model.set_exception(error)


def _cached(name: str) -> str | None:
    with suppress(OSError):
        path = huggingface_hub.try_to_load_from_cache(MODEL, name, revision=_REVISION)
        return path if isinstance(path, str) else None
    return None


def _download(name: str) -> str:
    # The app may have imported the library before the variable was set.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        os.makedirs(constants.HF_HUB_CACHE, exist_ok=True)
    except OSError as error:
        raise _unwritable(error) from None
    try:
        return str(huggingface_hub.hf_hub_download(MODEL, name, revision=_REVISION))
    except PermissionError as error:
        raise _unwritable(error) from None
    except Exception as error:
        cause = shorten(" ".join(str(error.__cause__ or error).split()), 300)
        raise Unavailable(
            f"the model {MODEL} could not be downloaded from {constants.ENDPOINT}: {cause}"
        ) from None


def _unwritable(error: OSError) -> Aborted:
    return Aborted(
        f"the model {MODEL} cannot be saved in {constants.HF_HUB_CACHE}: {error.strerror}. "
        "Set HF_HOME to a folder that can be written."
    )


def _open(paths: list[str]) -> LocalModel:
    try:
        return LocalModel(*paths)
    except Exception as error:  # Neither library has a base class for its errors.
        raise Aborted(
            f"the model {MODEL} in {constants.HF_HUB_CACHE} cannot be loaded: "
            f"{shorten(str(error))}. Fetch it again: {_DOWNLOAD} --force-download"
        ) from None
