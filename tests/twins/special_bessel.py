import scipy.special as sc

TWINS = {
    "jax.scipy.special.iv": lambda z, v: sc.iv(v, z),
    "jax.scipy.special.jn": lambda z, n: sc.jv(n, z),
    "jax.scipy.special.kn": lambda z, n: sc.kv(n, z),
    "jax.scipy.special.yn": lambda z, n: sc.yv(n, z),
}
