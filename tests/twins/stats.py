import numpy as np
from scipy import stats


def kde_method(method):
    def twin(dataset, *args, **options):
        if method == "integrate_kde":
            args = map(stats.gaussian_kde, args)
        return getattr(stats.gaussian_kde(dataset, **options), method)(*args)

    return twin


def sem(a, **options):
    """With no degrees of freedom there is no answer, where SciPy divides by zero."""
    return np.nan_to_num(stats.sem(a, **options), nan=np.nan, posinf=np.nan)


KDE_METHODS = ("pdf", "logpdf", "evaluate", "integrate_box_1d", "integrate_gaussian", "integrate_kde")

TWINS = {
    "jax.scipy.stats.sem": sem,
    **{f"jax.scipy.stats.gaussian_kde.{method}": kde_method(method) for method in KDE_METHODS},
    "jax.scipy.stats.dirichlet.logpdf": lambda x, alpha: np.apply_along_axis(stats.dirichlet(alpha).logpdf, 0, x),
    "jax.scipy.stats.dirichlet.pdf": lambda x, alpha: np.apply_along_axis(stats.dirichlet(alpha).pdf, 0, x),
}
