"""Writes a checkpoint of the Llama architecture, with SmolLM's tokenizer, in llama.cpp's formats."""

import ctypes
import json
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import torch
import transformers

_FOLDER = Path(__file__).resolve().parents[2] / "build" / "gguf"


def gguf_file(name: str, kind: str) -> Path:
    """`kind` is such as "Q8_0". The file is kept for later runs."""
    stem = name.rpartition("/")[2]
    path, source = _FOLDER / f"{stem}-{kind}.gguf", _FOLDER / f"{stem}-F16.gguf"
    _FOLDER.mkdir(parents=True, exist_ok=True)
    if not source.exists():
        _write_float16(name, source.with_suffix(".part"))
        source.with_suffix(".part").rename(source)
    if not path.exists():
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(bytes(source), bytes(path.with_suffix(".part")), ctypes.byref(settings)):
            raise RuntimeError(f"llama.cpp could not write {path}")
        path.with_suffix(".part").rename(path)
    return path


def _write_float16(name: str, path: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    head_width = config.hidden_size // config.num_attention_heads
    _describe_layers(writer, config, head_width)
    _describe_tokenizer(writer, config, transformers.AutoTokenizer.from_pretrained(name))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, parameter in model.named_parameters():
        weight = parameter.detach()
        if key.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, and transformers halves.
            weight = weight.unflatten(0, (-1, 2, head_width // 2)).transpose(1, 2).flatten(0, 2)
        stored = weight.half() if weight.dim() > 1 else weight
        writer.add_tensor(names.get_name(key, try_suffixes=(".weight",)), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_layers(writer: Any, config: Any, head_width: int) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(head_width)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])


def _describe_tokenizer(writer: Any, config: Any, tokenizer: Any) -> None:
    described = json.loads(tokenizer.backend_tokenizer.to_str())
    numbers, special = described["model"]["vocab"], {token["id"] for token in described["added_tokens"]}
    kinds = [gguf.TokenType.CONTROL if number in special else gguf.TokenType.NORMAL for number in range(len(numbers))]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(numbers, key=numbers.get))
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) for pair in described["model"]["merges"]])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(False)
