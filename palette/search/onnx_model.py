"""A sentence-embedding model on onnxruntime, from a folder or the Hugging Face hub."""

import hashlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from palette.extras import needs

with needs("semantic"):
    import huggingface_hub
    import onnxruntime
    from huggingface_hub.errors import RemoteEntryNotFoundError
    from tokenizers import Tokenizer, Truncation

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_MAX_TOKENS = 256


class OnnxModel:
    """Embeds a text as the mean of its tokens."""

    def __init__(self, model: str | PathLike[str]) -> None:
        try:
            weights, vocabulary = _find(model, _WEIGHTS), _find(model, ["tokenizer.json"])
            self._tokenizer = Tokenizer.from_file(vocabulary).compile()
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1  # the host has other work, and texts are short
            self._session = onnxruntime.InferenceSession(
                str(weights), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # the three libraries share no error class
            reason = str(error).strip().partition("\n")[0]
            raise ValueError(
                f"Cannot load the embedding model {str(model)!r}: {reason} "
                "Name a hub repository or a folder with tokenizer.json and ONNX weights, "
                "or use ranker='lexical', which needs no download."
            ) from error
        self._inputs = [port.name for port in self._session.get_inputs()]
        self.fingerprint = "".join(map(_digest, (weights, vocabulary)))

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        # One at a time: in a quantized model, a text's vector would depend on its batch.
        return np.array([self._embed(text) for text in texts])

    def _embed(self, text: str) -> NDArray[np.float32]:
        tokens = self._tokenizer.encode(text, padding=None, truncation=Truncation(_MAX_TOKENS))
        ids = np.array([tokens.ids], dtype=np.int64)
        ports = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        output = self._session.run(None, {name: ports[name] for name in self._inputs})[0][0]
        return np.asarray(np.atleast_2d(output).mean(axis=0))


def _find(model: str | PathLike[str], choices: Sequence[str]) -> Path:
    if not isinstance(model, str) or Path(model).is_dir() or model.startswith((".", "/")):
        for choice in choices:
            if Path(model, choice).is_file():
                return Path(model, choice)
    else:
        for choice in choices:  # a model that is here already needs no network
            if isinstance(cached := huggingface_hub.try_to_load_from_cache(model, choice), str):
                return Path(cached)
        for choice in choices:
            try:
                return Path(huggingface_hub.hf_hub_download(model, choice))
            except RemoteEntryNotFoundError:
                continue
    raise FileNotFoundError(f"it has no {' or '.join(choices)}.")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
