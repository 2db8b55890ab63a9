"""The architectures, by `model_type`, that each way of running a model covers.

A test holds each to transformers' own result.
"""

#: Those whose attention `generation/kv_cache.py` covers, so that they are batched continuously.
DECODERS = {
    "gemma", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral", "mixtral", "olmo2",
    "phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3", "starcoder2",
}  # fmt: skip

#: Those whose layers are BERT's, which `packed_encoder.py` runs on a CPU.
BERT_LIKE = {"bert", "camembert", "distilbert", "roberta", "xlm-roberta"}

#: Those that only call their linear layers, and never read the weights, so that `linear.py` may
#: take those layers' place.
WITH_PLAIN_LINEARS = (
    DECODERS | BERT_LIKE | {"albert", "deberta-v2", "electra", "modernbert", "mpnet"}
)

#: Those that run on CTranslate2.
CONVERTIBLE = {"bart", "marian", "mt5", "pegasus", "t5", "whisper"}
