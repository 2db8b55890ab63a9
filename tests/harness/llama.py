"""llama.cpp's real server, from conda-forge, with SmolLM2 written as a GGUF file.

As a program, this stands in for `vllm serve`: python -m harness.llama serve MODEL --port N ...
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from shardmill.broker.install import conda

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def command(port, name="smol"):
    program = conda.cached("llama.cpp", partial(conda.install, "llama.cpp * cpu*"))
    model = conda.cached("smollm2-gguf", _write_gguf) / "model.gguf"
    options = {"model": model, "alias": name, "host": "127.0.0.1", "port": port}
    options |= {"parallel": 4, "ctx-size": 4096, "threads": 1}
    arguments = [str(part) for name, value in options.items() for part in (f"--{name}", value)]
    return [str(program / "bin/llama-server"), *arguments]


@contextmanager
def llama_server(port):
    from harness.processes import started, until
    from harness.web import fetch

    def is_healthy():
        with suppress(OSError):
            return fetch(f"http://127.0.0.1:{port}/health")[0] == 200

    program, *arguments = command(port)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with started(*arguments, program=program, **quiet) as server:
        until(is_healthy)
        yield server


def _write_gguf(folder):
    import gguf
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    network = AutoModelForCausalLM.from_pretrained(CHAT, dtype=torch.float32)
    config = network.config
    folder.mkdir()
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    _add_tokenizer(writer, AutoTokenizer.from_pretrained(CHAT), gguf.TokenType)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    rotated = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, weight in network.named_parameters():
        weight = weight.detach()
        # transformers rotates a head's halves against each other, and llama.cpp its neighbours.
        if heads := rotated.get(name.split(".")[-2]):
            weight = (
                weight.reshape(heads, 2, -1, weight.shape[1]).transpose(1, 2).reshape(weight.shape)
            )
        stored = weight.half() if weight.ndim == 2 else weight
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, tokenizer, kinds):
    numbers = range(len(tokenizer))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    special = tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(numbers))
    writer.add_token_types([kinds.CONTROL if n in special else kinds.NORMAL for n in numbers])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def _serve_like_vllm():
    """Run the server as a child, as vLLM does its engine. Note each start in the file $STARTS."""
    parser = argparse.ArgumentParser()
    for option in ("--port", "--served-model-name", "--fail"):
        parser.add_argument(option)
    given, _ = parser.parse_known_args()
    if given.fail:
        sys.exit(given.fail)
    key = os.environ["VLLM_API_KEY"]
    server = subprocess.Popen([*command(given.port, given.served_model_name), "--api-key", key])
    start = {"pids": [os.getpid(), server.pid], "argv": sys.argv[1:], "env": [*os.environ]}
    with Path(os.environ["STARTS"]).open("a") as starts:
        print(json.dumps(start), file=starts)
    sys.exit(server.wait())


if __name__ == "__main__":
    _serve_like_vllm()
