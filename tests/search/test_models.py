"""Tiny real ONNX models, whose tokens each have a fixed vector."""

import json
import shutil

import httpx2
import numpy as np
import onnx
import pytest
from huggingface_hub.errors import RemoteEntryNotFoundError
from onnx import TensorProto, helper, numpy_helper, save

from palette.search.onnx_model import OnnxModel
from palette.search.semantic import SemanticRanker
from tests.helpers import python, tool

WORDS = ["unknown", "a", "b", "ask"]


def model(folder, inputs=("input_ids",), **files):
    ports = [helper.make_tensor_value_info(name, TensorProto.INT64, [1, None]) for name in inputs]
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", inputs[-1]], ["tokens"])],
        "model",
        ports,
        [helper.make_tensor_value_info("tokens", TensorProto.FLOAT, [1, None, 4])],
        [numpy_helper.from_array(np.eye(4, dtype=np.float32), "table")],
    )
    opset = [helper.make_opsetid("", 13)]
    save(helper.make_model(graph, ir_version=8, opset_imports=opset), folder / "model.onnx")
    vocabulary = {word: id for id, word in enumerate(WORDS)}
    files["tokenizer"] = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "unknown"},
    }
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        path = "1_Pooling/config" if name == "pooling" else name
        (folder / f"{path}.json").write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize(
    ("mode", "vector"),
    [
        ("mean_tokens", [0, 0.5, 0.5, 0]),
        ("cls_token", [0, 1, 0, 0]),
        ("lasttoken", [0, 0, 1, 0]),
        ("max_tokens", [0, 1, 1, 0]),
    ],
)
def test_the_declared_pooling_is_used(tmp_path, mode, vector):
    folder = model(tmp_path, pooling={f"pooling_mode_{mode}": True, "pooling_mode_other": False})
    assert OnnxModel(folder)(["a b"]).tolist() == [vector]


def test_position_ids_are_passed_to_the_model(tmp_path):
    assert OnnxModel(model(tmp_path, ("input_ids", "position_ids")))(["b b"]).tolist() == [
        [0.5, 0.5, 0, 0]
    ]


def test_the_declared_prefixes_are_used(tmp_path):
    settings = {"prompts": {"query": "ask ", "passage": "ask "}}
    folder = model(tmp_path, pooling={"pooling_mode": "cls"}, config_sentence_transformers=settings)
    ranker = SemanticRanker(folder, cache_dir=tmp_path)
    ranker.update([tool("b")], [])
    assert [*ranker.rank("zebra", lambda name: True)] == ["b"]  # only by their first token


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ({"pooling": {"pooling_mode_weightedmean_tokens": True}}, "weightedmean"),
        ({"modules": [{"type": "sentence_transformers.models.Dense", "path": "2"}]}, "Dense"),
        ({"inputs": ("pixel_values",)}, "pixel_values"),
    ],
)
def test_an_unsupported_model_is_refused(tmp_path, declared, cause):
    with pytest.raises(ValueError, match=cause):
        SemanticRanker(model(tmp_path, **declared))


@pytest.mark.slow
def test_onnxruntimes_telemetry_is_off_by_default(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    code = "import os, palette.search.onnx_model; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert python("-c", code).stdout == "1\n"


def test_a_hub_model_with_external_weights_loads(tmp_path, monkeypatch):
    def download(repository, name):
        if not (hub / name).is_file():
            missing = httpx2.Response(404, request=httpx2.Request("GET", "http://localhost"))
            raise RemoteEntryNotFoundError(name, response=missing)
        return shutil.copy(hub / name, tmp_path / name)

    (hub := tmp_path / "hub").mkdir()
    outside = {"save_as_external_data": True, "location": "model.onnx_data", "size_threshold": 0}
    onnx.save(onnx.load(model(hub) / "model.onnx"), hub / "model.onnx", **outside)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    SemanticRanker("team/model", cache_dir=tmp_path)
    assert (tmp_path / "model.onnx_data").exists()
