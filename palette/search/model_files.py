"""Finds an embedding model's files, and reads what they declare about its use."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

Model = str | PathLike[str]

_POOLINGS = {
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean",  # the same direction, which is all that counts
    "pooling_mode_cls_token": "cls",
    "pooling_mode_lasttoken": "lasttoken",
    "pooling_mode_max_tokens": "max",
}


class Usage(NamedTuple):
    """A model that declares nothing is used with these defaults."""

    pooling: str = "mean"
    query_prefix: str = ""
    document_prefix: str = ""


def find(model: Model, choices: Sequence[str]) -> Path:
    """The first of `choices` that the model has. Raises FileNotFoundError."""
    if not isinstance(model, str) or Path(model).is_dir() or model.startswith((".", "/")):
        for choice in choices:
            if Path(model, choice).is_file():
                return Path(model, choice)
    else:
        known = {each: huggingface_hub.try_to_load_from_cache(model, each) for each in choices}
        for cached in known.values():  # a model that is here already needs no network
            if isinstance(cached, str):
                return Path(cached)
        for choice in (each for each in choices if known[each] is None):  # not known to be absent
            try:
                return Path(huggingface_hub.hf_hub_download(model, choice))
            except RemoteEntryNotFoundError:
                continue
    raise FileNotFoundError(f"it has no {' or '.join(choices)}.")


def read_usage(model: Model, pools_itself: bool) -> Usage:
    """Reads the files of Sentence Transformers. Raises ValueError for what we cannot run."""
    settings = _optional(model, "config_sentence_transformers.json") or {}
    prompts = settings.get("prompts") or {}
    default = prompts.get(settings.get("default_prompt_name"), "")
    document = next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), default)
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
        raise ValueError(f"it pools by {modes}, and we run only mean, cls, lasttoken or max.")
    if config.get("include_prompt") is False and (usage.query_prefix or usage.document_prefix):
        raise ValueError("it leaves its prefixes out of the pooling, which we cannot do.")
    return usage._replace(pooling=modes[0])


def _optional(model: Model, name: str) -> Any:
    try:
        return json.loads(find(model, [name]).read_bytes())
    except (FileNotFoundError, LocalEntryNotFoundError):  # absent, or the hub is out of reach
        return None
