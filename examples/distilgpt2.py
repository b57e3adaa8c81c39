"""Which lines of a real language model lose its digits in bfloat16, and is any of them at fault?

This is distilbert/distilgpt2 (Apache-2.0), in plain JAX with its published weights. They are 350 MB, and the first run
fetches them from the Hugging Face Hub. It needs the extra: pip install ".[models]"
"""

import sys

import jax
import jax.numpy as jnp
from safetensors.numpy import load_file

import fuzzer

MODEL, HEADS, LAYERS = "distilbert/distilgpt2", 12, 6
# "The lighthouse keeper climbed the stairs every evening at dusk, ...", in GPT-2's vocabulary.
TOKENS = """
    464 46371 28356 19952 262 16046 790 6180 379 46166 11 14789 262 7937 287 262 15489 11 290 2630 511 3891 287 257
    1492 13 554 7374 612 547 1178 286 606 11 523 339 2630 546 262 6193 11 262 10087 319 262 12586 11 290 262 2756
    286 3056 13 15658 1100 262 1492 1566 465 4957 1043 340 757 13
"""


def weights_and_tokens(dtype, count=64):
    from huggingface_hub import hf_hub_download

    stored = load_file(hf_hub_download(MODEL, "model.safetensors"))
    # The file also holds each layer's causal mask.
    names = [name for name in stored if not name.endswith(".attn.bias")]
    weights = {name.removeprefix("transformer."): stored.pop(name).astype(dtype, copy=False) for name in names}
    return weights, jnp.array([int(token) for token in TOKENS.split()[:count]])


def dense(weights, name, x):
    with jax.named_scope(name.rpartition(".")[2]):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def layer_norm(weights, name, x):
    with jax.named_scope(name.rpartition(".")[2]):
        centred = x.astype(jnp.float32) - x.astype(jnp.float32).mean(-1, keepdims=True)
        unit = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)
        return (unit * weights[f"{name}.weight"] + weights[f"{name}.bias"]).astype(x.dtype)


@jax.named_scope("attn")
def attention(weights, name, x):
    q, k, v = (part.reshape(len(x), HEADS, -1) for part in jnp.split(dense(weights, f"{name}.c_attn", x), 3, -1))
    scores = jnp.einsum("qhd,khd->hqk", q, k, preferred_element_type=jnp.float32) / 8
    shares = jax.nn.softmax(jnp.where(jnp.tri(len(x), dtype=bool), scores, -jnp.inf)).astype(x.dtype)
    return dense(weights, f"{name}.c_proj", jnp.einsum("hqk,khd->qhd", shares, v).reshape(x.shape))


@jax.named_scope("mlp")
def feed_forward(weights, name, x):
    return dense(weights, f"{name}.c_proj", jax.nn.gelu(dense(weights, f"{name}.c_fc", x)))


def logits(weights, tokens, layers=LAYERS):
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: len(tokens)]
    for name in (f"h.{number}" for number in range(layers)):
        with jax.named_scope(name):
            x = x + attention(weights, f"{name}.attn", layer_norm(weights, f"{name}.ln_1", x))
            x = x + feed_forward(weights, f"{name}.mlp", layer_norm(weights, f"{name}.ln_2", x))
    return layer_norm(weights, "ln_f", x) @ weights["wte.weight"].T


if __name__ == "__main__":
    arguments = weights_and_tokens(jnp.dtype(sys.argv[1] if sys.argv[1:] else "bfloat16"))
    print(fuzzer.check(logits, *arguments, transform="jit"), end="\n\n")
    print(fuzzer.profile(logits, *arguments, transform="jit"))
