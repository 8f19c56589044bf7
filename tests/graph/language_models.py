"""Small random decoders and encoder-decoders from transformers."""

import torch
import transformers as hf

VOCABULARY = 96
_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_DECODER = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16, **_TOKENS}
_DECODER |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_WINDOW = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"], "query_pre_attn_scalar": 16}
_WHISPER = {"d_model": 64, "num_mel_bins": 8, "max_source_positions": 12, "max_target_positions": 40, **_TOKENS}
_WHISPER |= {"decoder_start_token_id": 1, "begin_suppress_tokens": None, "init_std": 0.1}
_WHISPER |= {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 96))
}
_T5 = {"d_model": 64, "d_kv": 16, "d_ff": 96, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 1, **_TOKENS}

_MODELS = {
    "llama": (hf.LlamaForCausalLM, {**_DECODER, "tie_word_embeddings": True}),
    "qwen3": (hf.Qwen3ForCausalLM, _DECODER),
    "qwen3-moe": (hf.Qwen3MoeForCausalLM, _DECODER | _EXPERTS),
    "gemma3": (hf.Gemma3ForCausalLM, _DECODER | _WINDOW),
    "gpt2": (hf.GPT2LMHeadModel, {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 64, **_TOKENS}),
    "t5": (hf.T5ForConditionalGeneration, _T5),
    "whisper": (hf.WhisperForConditionalGeneration, _WHISPER),
}
NAMES = list(_MODELS)


def language_model(name, **changes):
    kind, settings = _MODELS[name]
    model = kind(kind.config_class(**settings | changes)).eval()
    model.generation_config.eos_token_id = None  # So that it never stops early.
    return model


def prompt(name, batch=1, length=5, padding=0):
    """Keywords for `generate`. The first row is padded on the left."""
    if name == "whisper":
        return {"input_features": torch.randn(batch, 8, 24)}
    ids, mask = torch.randint(3, VOCABULARY, (batch, length)), torch.ones(batch, length, dtype=torch.int64)
    ids[0, :padding] = mask[0, :padding] = 0
    return {"input_ids": ids, "attention_mask": mask}
