"""A sentence-embedding model on onnxruntime, from a folder or the Hugging Face hub."""

import hashlib
import os
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from palette.extras import needs

# Its official builds report to their maker, unless this is set before they start.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

with needs("semantic"):
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    from palette.search.model_files import Usage, find, find_graph, read_usage

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_MAX_TOKENS = 256
_POOLED = "sentence_embedding"

_INPUTS: dict[str, Callable[[NDArray[np.int64]], NDArray[Any]]] = {
    "input_ids": lambda ids: ids,
    "attention_mask": np.ones_like,
    "token_type_ids": np.zeros_like,
    "position_ids": lambda ids: np.arange(ids.size).reshape(ids.shape),
}
_POOLINGS: dict[str, Callable[[NDArray[np.float32]], Any]] = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "max": lambda tokens: tokens.max(axis=0),
    "cls": lambda tokens: tokens[0],
    "lasttoken": lambda tokens: tokens[-1],
}


class OnnxModel:
    """Embeds texts as the model's files declare. The caller adds the prefixes in `usage`."""

    def __init__(self, model: str | PathLike[str]) -> None:
        try:
            weights, vocabulary = find_graph(model, _WEIGHTS), find(model, ["tokenizer.json"])
            self._tokenizer = Tokenizer.from_file(vocabulary).compile()
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1  # the host has other work, and texts are short
            self._session = onnxruntime.InferenceSession(
                str(weights), options, providers=["CPUExecutionProvider"]
            )
            self._inputs = {
                port.name: np.int32 if port.type == "tensor(int32)" else np.int64
                for port in self._session.get_inputs()
            }
            if unknown := [name for name in self._inputs if name not in _INPUTS]:
                raise ValueError(f"it needs the input {unknown[0]}, which is not supported.")
            outputs = [port.name for port in self._session.get_outputs()]
            self._output = _POOLED if _POOLED in outputs else outputs[0]
            if self._output == "logits":
                raise ValueError("it outputs logits, so it is not an embedding model.")
            self.usage = read_usage(model, pools_itself=self._output == _POOLED)
        except Exception as error:  # the three libraries share no error class
            reason = str(error).strip().partition("\n")[0]
            raise ValueError(
                f"Cannot load the embedding model {str(model)!r}: {reason} "
                "Name a hub repository or a folder with tokenizer.json and ONNX weights, "
                "or use ranker='lexical', which needs no download."
            ) from error
        self.fingerprint = "".join(map(_digest, (weights, vocabulary)))
        if (self.usage.pooling, self._output) != (Usage().pooling, outputs[0]):
            self.fingerprint += self.usage.pooling + self._output

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        # One at a time: in a quantized model, a text's vector would depend on its batch.
        return np.array([self._embed(text) for text in texts])

    def _embed(self, text: str) -> NDArray[np.float32]:
        tokens = self._tokenizer.encode(text, padding=None, truncation=Truncation(_MAX_TOKENS))
        ids = np.array([tokens.ids], dtype=np.int64)
        ports = {name: _INPUTS[name](ids).astype(kind) for name, kind in self._inputs.items()}
        output = self._session.run([self._output], ports)[0][0]
        return np.asarray(_POOLINGS[self.usage.pooling](np.atleast_2d(output)))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
