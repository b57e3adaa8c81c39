import numpy as np
import scipy.fft


def lax_fft(x, fft_type, fft_lengths):
    return getattr(scipy.fft, f"{fft_type.lower()}n")(x.real if fft_type == "RFFT" else x, fft_lengths)


TWINS = {
    "jax.lax.fft": lax_fft,
    "jax.numpy.fft.fftfreq": lambda d, n: np.fft.fftfreq(n, d),
    "jax.numpy.fft.rfftfreq": lambda d, n: np.fft.rfftfreq(n, d),
}
