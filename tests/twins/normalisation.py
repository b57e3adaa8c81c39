import numpy as np
import scipy.special


def softmax(x, axis=-1, where=True):
    return np.where(where, scipy.special.softmax(np.where(where, x, -np.inf), axis), 0)


def log_softmax(x, axis=-1, where=True):
    return np.log(softmax(x, axis, where))


def logsumexp(a, axis=None, b=1, keepdims=False, return_sign=False, where=True):
    total = np.sum(b * np.exp(a), axis, keepdims=keepdims, where=where)
    return (np.log(np.abs(total)), np.sign(total)) if return_sign else np.log(total)


def logmeanexp(x, axis=None, where=True, keepdims=False):
    return np.log(np.mean(np.exp(x), axis, keepdims=keepdims, where=where))


def standardize(x, axis=-1, mean=None, variance=None, epsilon=1e-5, where=True, algorithm=None):
    options = {"axis": axis, "keepdims": True, "where": where}
    mean = np.mean(x, **options) if mean is None else mean
    variance = np.var(x, **options) if variance is None else variance
    return (x - mean) / np.sqrt(variance + epsilon)


def attention(query, key, value, bias=0.0, mask=True, scale=None, return_residual=False, **by_position):
    """One query at a time."""
    q, k, v = (x.reshape(-1, *x.shape[-3:]) for x in (query, key, value))
    (batch, targets, heads, width), sources = q.shape, k.shape[1]
    bias, mask = (np.broadcast_to(x, (batch, heads, targets, sources)) for x in (bias, mask))
    window = by_position.get("local_window_size", sources + targets)
    left, right = window if isinstance(window, tuple) else (window, window)
    output, residual = np.full(q.shape, np.nan), np.full(q.shape[:-1], np.nan)
    for b, t, n in np.ndindex(batch, targets, heads):
        end = min(sources, by_position.get("key_value_seq_lengths", [sources] * batch)[b])
        last = t if by_position.get("is_causal") else t + right
        seen = [s for s in range(end) if mask[b, n, t, s] and t - left <= s <= last]
        if seen and t < by_position.get("query_seq_lengths", [targets] * batch)[b]:
            shared = n * k.shape[2] // heads
            weights = np.exp(k[b, seen, shared] @ q[b, t, n] * (scale or width**-0.5) + bias[b, n, t, seen])
            output[b, t, n] = np.average(v[b, seen, shared], 0, weights)
            residual[b, t, n] = np.log(weights.sum())
    output = output.reshape(query.shape)
    return (output, residual.reshape(query.shape[:-1])) if return_residual else output


TWINS = {
    "jax.nn.softmax": softmax,
    "jax.nn.log_softmax": log_softmax,
    "jax.scipy.special.logsumexp": logsumexp,
    "jax.nn.logmeanexp": logmeanexp,
    "jax.nn.standardize": standardize,
    "jax.nn.dot_product_attention": attention,
}
