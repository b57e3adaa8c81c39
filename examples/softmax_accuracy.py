"""How accurate is softmax in each dtype?

A published table measures against the unrounded float64 input, so much of its figure is not softmax's doing.
"""

import jax
import jax.numpy as jnp

import fuzzer

PUBLISHED = {"float32": 1.78e-7, "float16": 1.58e-3, "bfloat16": 1.16e-2}


def upcast(x):
    return jax.nn.softmax(x.astype(jnp.float32)).astype(x.dtype)


def main():
    table = fuzzer.accuracy(jax.nn.softmax, upcast, args="f32[8,128] in 0..10", dtype=list(PUBLISHED))
    print(table, "\n\nMean relative error")
    print(f"{'':8}{'published':>12}{'total':>12}{'input only':>12}{'op only':>12}{'upcast op':>12}")
    for dtype, published in PUBLISHED.items():
        plain, wide = table.row("softmax", dtype=dtype), table.row("upcast", dtype=dtype)
        errors = [part.mean_rel for part in (plain.total, plain.input_rounding, plain.op, wide.op)]
        print(f"{dtype:8}", *(f"{error:11.2e}" for error in (published, *errors)))
    return table


if __name__ == "__main__":
    main()
