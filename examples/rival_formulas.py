"""Four equal ways to average cross-entropy terms t[batch, a] over the batch, with unequal errors in float16."""

import fuzzer


def over_reciprocal(t):
    return t.mean() / (1 / t.shape[-1])


def times_classes(t):
    return t.mean() * t.shape[-1]


def sum_over_batch(t):
    return t.sum() / t.shape[0]


def mean_of_sums(t):
    return t.sum(-1).mean()


def main():
    table = fuzzer.accuracy(
        over_reciprocal,
        times_classes,
        sum_over_batch,
        mean_of_sums,
        # Every true result fits in float16, whose largest value is 65504.
        args="f16[batch,a] in 0..0.8",
        sizes=[{"batch": 2, "a": [1000, 70000]}, {"batch": 16384, "a": 12}],
        transform=["eager", "jit"],
    )
    print(table)
    return table


if __name__ == "__main__":
    main()
