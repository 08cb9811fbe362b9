"""Writes a Llama model of four small layers, with random weights and no vocabulary."""

import sys

import gguf
import numpy

LAYERS, WIDTH, HIDDEN, HEADS, TOKENS = 4, 256, 512, 4, 512

model = gguf.GGUFWriter(sys.argv[1], "llama")
model.add_block_count(LAYERS)
model.add_context_length(4096)
model.add_embedding_length(WIDTH)
model.add_feed_forward_length(HIDDEN)
model.add_head_count(HEADS)
model.add_layer_norm_rms_eps(1e-5)
model.add_vocab_size(TOKENS)
model.add_tokenizer_model("no_vocab")

shapes = {
    "token_embd": (TOKENS, WIDTH),
    "output_norm": (WIDTH,),
    "output": (TOKENS, WIDTH),
}
for layer in range(LAYERS):
    for name in ["attn_norm", "ffn_norm"]:
        shapes[f"blk.{layer}.{name}"] = (WIDTH,)
    for name in ["attn_q", "attn_k", "attn_v", "attn_output"]:
        shapes[f"blk.{layer}.{name}"] = (WIDTH, WIDTH)
    for name in ["ffn_gate", "ffn_up"]:
        shapes[f"blk.{layer}.{name}"] = (HIDDEN, WIDTH)
    shapes[f"blk.{layer}.ffn_down"] = (WIDTH, HIDDEN)

random = numpy.random.default_rng(0)
for name, shape in shapes.items():
    kind = numpy.float32 if len(shape) == 1 else numpy.float16
    model.add_tensor(f"{name}.weight", random.normal(0, 0.02, shape).astype(kind))

model.write_header_to_file()
model.write_kv_data_to_file()
model.write_tensors_to_file()
model.close()
