"""What the linear-algebra records take to be right, at inputs that can be worked by hand."""

import numpy as np
import pytest

import fuzzer
from fuzzer.checking.checker import Checker
from fuzzer.ops.catalogue import find_op
from tests.calls import case_of

HERMITIAN = np.array([[4, 1 + 1j], [1 - 1j, 3]], np.complex64)
SYMMETRIC = np.array([[4, 1], [1, 3]], np.float32)


def exact(*args, **options):
    return np.array(fuzzer.exact(*args, **options), complex)


def test_a_cholesky_factor_is_differentiated_along_symmetric_matrices():
    jacobian = exact(
        "jnp.linalg.cholesky", SYMMETRIC, kwargs={"symmetrize_input": False}, transform="jacfwd", output="hermitian"
    )
    # L[1, 0] = a[1, 0] / sqrt(a[0, 0]), and the two off-diagonal entries share their part.
    np.testing.assert_allclose(jacobian[1, 0], [[-1 / 16, 1 / 4], [1 / 4, 0]])


@pytest.mark.parametrize(
    ("name", "kwargs", "view", "others"),
    [
        ("jnp.linalg.cholesky", {"symmetrize_input": False}, "hermitian", ()),
        ("lax.linalg.cholesky", {"symmetrize_input": False}, "hermitian", ()),
        ("jsp.linalg.cholesky", {}, "hermitian", ()),
        ("jsp.linalg.cho_factor", {"lower": True}, "hermitian", ()),
        ("jnp.linalg.eigh", {"symmetrize_input": False, "UPLO": "U"}, "projectors", ()),
        ("jnp.linalg.eigvalsh", {"symmetrize_input": False}, "eigenvalues", ()),
        ("lax.linalg.eigh", {"symmetrize_input": False}, "eigenvalues", ()),
        ("jsp.linalg.eigh", {"lower": False}, "projectors", ()),
        ("jsp.linalg.solve", {"assume_a": "pos"}, "hermitian", ([1, 2],)),
        ("jsp.linalg.solve", {"assume_a": "sym"}, "symmetric", ([1, 2],)),
        ("jnp.linalg.cholesky", {}, "general", ()),
        ("jnp.linalg.eigh", {}, "general", ()),
    ],
)
def test_reading_one_triangle_is_no_fault_in_a_derivative(name, kwargs, view, others):
    transform = "jit(jacrev)" if view == "eigenvalues" else "jit(jacfwd)"
    result = fuzzer.check(name, HERMITIAN, *others, kwargs=kwargs, transform=transform, output=view)
    assert result.verdict == "pass", result.reason


def test_a_view_along_every_direction_is_refused_without_symmetrising():
    with pytest.raises(fuzzer.UsageError, match="symmetrize_input=False"):
        exact("jnp.linalg.eigvalsh", SYMMETRIC, kwargs={"symmetrize_input": False}, transform="jvp", output="general")


def test_the_triangle_that_eigh_ignores_leaves_its_derivative_alone():
    slopes = exact(
        "lax.linalg.eigh", [[2, 0], [0, 3]], kwargs={"symmetrize_input": False}, transform="jvp", output="one-triangle"
    )
    np.testing.assert_allclose(slopes, [1, 1])


def test_tridiagonal_eigenvalues_move_with_the_squares_of_their_vectors():
    # The eigenvectors of [[1, 2], [2, 4]] are (2, -1) and (1, 2), over sqrt(5).
    jacobian = exact("jsp.linalg.eigh_tridiagonal", [1, 4], [2], kwargs={"eigvals_only": True}, transform="jacfwd")
    np.testing.assert_allclose(jacobian, [[0.8, 0.2], [0.2, 0.8]])


def test_a_triangular_exponential_is_differentiated_along_triangular_matrices():
    a, options = np.float32([[0, 1], [0, 0]]), {"kwargs": {"upper_triangular": True}, "output": "triangular"}
    # exp([[t, 1 + t], [0, t]]) = e^t [[1, 1 + t], [0, 1]]
    np.testing.assert_allclose(exact("jsp.linalg.expm", a, transform="jvp", **options), [[1, 2], [0, 1]], atol=1e-15)
    assert fuzzer.check("jsp.linalg.expm", a, transform="jit(jvp)", **options).verdict == "pass"


@pytest.mark.parametrize(
    ("x", "error", "verdict"),
    [
        ([1.1e-4, 1.4e-3, 19326.8, 263753.5, 2600], 3e-12, "ill-posed"),
        ([1.1e-4, 1.4e-3, 19326.8, 263753.5, 2600], 1e-8, "fail"),
        ([-2, -1, 0, 1, 2], 1e-15, "fail"),
    ],
)
def test_a_fit_may_lose_what_its_vandermonde_matrix_costs_and_no_more(x, error, verdict):
    x, y = np.float64(x), np.array([1.1e-4, 1.1e-4, 1.1e-4, 1.1e-4, 5.25e-6])
    got = exact("jnp.polyfit", x, y, kwargs={"deg": 4}).real + np.array([0, 0, 0, error, 0])
    with Checker() as checker:
        result = checker.judge_outputs(case_of("jnp.polyfit", [x, y], {"deg": 4}), [got])[0]
    assert result.verdict == verdict, result.reason


def test_matrices_drawn_for_sqrtm_have_a_principal_root():
    a = np.array([[-4.0, 1, 2], [0, -1, 3], [0, -3, -1]])
    drawn = find_op("jsp.linalg.sqrtm").prepare({"A": a}, {})["A"]
    np.testing.assert_allclose(np.sort_complex(np.linalg.eigvals(drawn)), [-1 - 3j, -1 + 3j, 4])


@pytest.mark.parametrize(("p", "verdict"), [([0, 1, 2], "ill-posed"), ([1, 2, 0], "fail")])
def test_only_a_leading_zero_makes_a_root_nan(p, verdict):
    case = case_of("jnp.roots", [p], {"strip_zeros": False})
    with Checker() as checker:
        assert checker.judge_outputs(case, [np.complex64([-2, np.nan])])[0].verdict == verdict
