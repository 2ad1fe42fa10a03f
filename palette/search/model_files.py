"""Finds an embedding model's files, and reads what they declare about its use."""

import json
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

Model = str | PathLike[str]

_MAX_BARE_GRAPH_BYTES = 20_000_000
"""A larger graph holds its weights itself."""
_POOLINGS = {
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean",  # equal to the mean once it is normalized
    "pooling_mode_cls_token": "cls",
    "pooling_mode_lasttoken": "lasttoken",
    "pooling_mode_max_tokens": "max",
}


class Usage(NamedTuple):
    """How to run a model. The defaults apply to a model whose files declare nothing."""

    pooling: str = "mean"
    query_prefix: str = ""
    document_prefix: str = ""


def find(model: Model, choices: Sequence[str]) -> Path:
    """Return the path of the first file in `choices` that the model has, downloading if needed.

    Raises:
        FileNotFoundError: The model has none of the files.
    """
    if not isinstance(model, str) or Path(model).is_dir() or model.startswith((".", "/")):
        for choice in choices:
            if Path(model, choice).is_file():
                return Path(model, choice)
    else:
        known = {each: huggingface_hub.try_to_load_from_cache(model, each) for each in choices}
        for cached in known.values():  # a cached file needs no network
            if isinstance(cached, str):
                return Path(cached)
        # None means that the cache knows nothing. Files that it knows to be absent are skipped.
        for choice in (each for each in choices if known[each] is None):
            try:
                return Path(huggingface_hub.hf_hub_download(model, choice))
            except RemoteEntryNotFoundError:
                continue
    raise FileNotFoundError(f"it has no {' or '.join(choices)}.")


def find_graph(model: Model, choices: Sequence[str]) -> Path:
    """Do what `find` does for an ONNX graph, and fetch the files of its external weights too."""
    graph = find(model, choices)
    if graph.stat().st_size < _MAX_BARE_GRAPH_BYTES:
        choice = max((each for each in choices if graph.as_posix().endswith(each)), key=len)
        weights = re.escape(graph.name.encode()) + rb"[._]data(?:_\d+)?"
        for name in dict.fromkeys(re.findall(weights, graph.read_bytes())):
            find(model, [choice.removesuffix(graph.name) + name.decode()])
    return graph


def read_usage(model: Model, pools_itself: bool) -> Usage:
    """Return the pooling and the prefixes that a model's Sentence Transformers files declare.

    Raises:
        ValueError: The model needs a layer or a kind of pooling that is not supported.
    """
    settings = _optional(model, "config_sentence_transformers.json") or {}
    prompts = settings.get("prompts") or {}
    default = prompts.get(settings.get("default_prompt_name"), "")
    document = prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or default
    usage = Usage(query_prefix=prompts.get("query") or default, document_prefix=document)
    if pools_itself:
        return usage
    folder = "1_Pooling"
    for module in _optional(model, "modules.json") or ():
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            folder = module["path"]
        elif kind not in ("Transformer", "Normalize"):
            raise ValueError(f"it has a {kind} layer that its ONNX weights lack.")
    config = _optional(model, f"{folder}/config.json") or {}
    modes = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
    modes = [_POOLINGS.get(mode, mode) for mode in modes] or [config.get("pooling_mode", "mean")]
    if len(modes) > 1 or modes[0] not in _POOLINGS.values():
        raise ValueError(f"it pools by {modes}, but only mean, cls, lasttoken or max works.")
    if config.get("include_prompt") is False and (usage.query_prefix or usage.document_prefix):
        raise ValueError("it leaves its prefixes out of the pooling, which is not supported.")
    return usage._replace(pooling=modes[0])


def _optional(model: Model, name: str) -> Any:
    """Return the contents of one of the model's JSON files, or None if it is unavailable."""
    try:
        return json.loads(find(model, [name]).read_bytes())
    except (FileNotFoundError, LocalEntryNotFoundError):  # absent, or the hub is out of reach
        return None
