# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf", "huggingface_hub", "numpy"]
# ///
"""Download a SmolLM2 instruct model and save it as an 8-bit GGUF file for llama-server.

uv run --script .ci/smollm.py 135M model.gguf
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gguf import (
    MODEL_ARCH,
    GGMLQuantizationType,
    GGUFWriter,
    SpecialVocab,
    TensorNameMap,
    TokenType,
    quantize,
)
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
INTEGER_KEYS = {
    "llama.block_count": "num_hidden_layers",
    "llama.context_length": "max_position_embeddings",
    "llama.embedding_length": "hidden_size",
    "llama.feed_forward_length": "intermediate_size",
    "llama.attention.head_count": "num_attention_heads",
    "llama.attention.head_count_kv": "num_key_value_heads",
}
FLOAT_KEYS = {
    "llama.rope.freq_base": "rope_theta",
    "llama.attention.layer_norm_rms_epsilon": "rms_norm_eps",
}
Weights = NDArray[np.float32]


def download(size: str) -> Path:
    paths = [hf_hub_download(f"HuggingFaceTB/SmolLM2-{size}-Instruct", file) for file in FILES]
    return Path(paths[0]).parent


def read_weights(path: Path) -> Iterator[tuple[str, Weights]]:
    """A safetensors file: the header's length, a JSON header, then the numbers."""
    raw = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    header = json.loads(raw[8:start].tobytes())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise SystemExit(f"{path}: {name} is {entry['dtype']}, where BF16 was expected")
        first, end = entry["data_offsets"]
        upper_halves = raw[start + first : start + end].view("<u2")  # of float32 numbers
        yield name, (upper_halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def pair_rotary_rows(weights: Weights, head_size: int) -> Weights:
    """Transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    by_half = weights.reshape(-1, 2, head_size // 2, weights.shape[1])
    return by_half.transpose(0, 2, 1, 3).reshape(weights.shape)


def add_tokenizer(writer: GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    by_id = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = [TokenType.NORMAL] * len(by_id)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[number] for number in range(len(by_id))])
    writer.add_token_types(kinds)
    vocabulary = SpecialVocab(folder, load_merges=True)  # merges, special ids, chat template
    vocabulary.add_special_token["bos"] = False
    vocabulary.add_to_gguf(writer, quiet=True)


def add_weights(writer: GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    renamed = TensorNameMap(MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for source, weights in read_weights(folder / "model.safetensors"):
        name = renamed[source.removesuffix(".weight")]
        if name.endswith(("attn_q", "attn_k")):
            weights = pair_rotary_rows(weights, head_size)
        kind = GGMLQuantizationType.Q8_0 if weights.ndim == 2 else GGMLQuantizationType.F32
        writer.add_tensor(f"{name}.weight", quantize(weights, kind), raw_dtype=kind)


def convert(folder: Path, out: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    unfinished = out.with_name(out.name + ".part")
    writer = GGUFWriter(unfinished, "llama")
    for key, source in INTEGER_KEYS.items():
        writer.add_uint32(key, config[source])
    for key, source in FLOAT_KEYS.items():
        writer.add_float32(key, config[source])
    add_tokenizer(writer, folder)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=["135M", "360M", "1.7B"])
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    convert(download(args.size), args.out)
