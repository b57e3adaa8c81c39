"""What a parameter takes, from its annotation, its entry in the docstring and its name, in that order of trust.

The ranges are of everyday size. A fault that needs 1e30 is seldom one that a library's users meet, and a hundred of
those would bury the others.
"""

import inspect
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

REAL, POSITIVE, NONNEGATIVE, UNIT = "in -1000..1000", "in 0.001..1000", "in 0..1000", "in 0.0001..0.9999"
# Its exponential is of everyday size, or at least in range.
LOGARITHM = "in -30..30"
COUNT, ENTRY = "in 0..1000", "in -10..10"
CLASSES = "K=2..5"
_BATCH = "B=1..3"
SHAPES: tuple[tuple[str, ...], ...] = ((), (CLASSES,), (_BATCH, CLASSES), (_BATCH,), (CLASSES, CLASSES))
# A label goes with a vector of classes.
SHAPES_OF_LABELS: tuple[tuple[str, ...], ...] = ((), (), (_BATCH,), (CLASSES,))
_VECTOR, _SQUARE = SHAPES[1], SHAPES[-1]


@dataclass(frozen=True)
class Kind:
    """An array: its dtype, its range or constraint as `--arg` writes it, and its shape if that is known."""

    values: str = REAL
    shape: tuple[str, ...] | None = None
    dtype: str = "f32"

    def text(self, shape: tuple[str, ...] | None = None) -> str:
        return f"{self.dtype}[{','.join((self.shape or ()) if shape is None else shape)}] {self.values}".rstrip()


_LABELS = Kind("in 0..K", dtype="i32")
_BINARY = Kind("in 0..1 whole")
_SIMPLEX = Kind("simplex", _VECTOR)
# They must exceed the dimension less one. So this overrules a constraint or a docstring that says only "positive".
DEGREES_OF_WISHART = Kind("in 5..1000")

# The first that matches decides.
_BY_WORDS = (
    (r"\{-1, ?\+?1\}", Kind("signs", _VECTOR)),
    (r"probabilit.*log.?space", Kind("log-simplex", _VECTOR)),
    (r"unnormali[sz]ed|^logits", Kind(LOGARITHM)),
    (r"sums? to (1|one)|probability distribution|probabilities of .*distribution|simplex", _SIMPLEX),
    (r"one.?hot", Kind("one-hot", _VECTOR)),
    (r"\(0 or 1\)|\{0, ?1\}|either 1(\.0)? or 0|either 0(\.0)? or 1|^binary", _BINARY),
    (r"integers? (labels?|specifying)|labels.*integer|class (indices|ids)", _LABELS),
    (r"positive.(semi.?)?definite", Kind("positive-definite", _SQUARE)),
    (r"unit (norm|length|vectors?)", Kind("unit-norm", _VECTOR)),
    (r"\b(sorted|increasing)\b", Kind(f"{REAL} sorted", _VECTOR)),
    (r"smoothing factor|between 0 and 1|[\[(]0, ?1[\])]", Kind(UNIT)),
    (r"whole number|quantized value", Kind(f"{REAL} whole")),
    (r"non.?negative", Kind(NONNEGATIVE)),
    (r"(be|strictly|a|all) positive(?! (embed|exampl|sampl))|^positive|> ?0\b", Kind(POSITIVE)),
)
_BY_NAME = (
    (r".*(mask|where|censored)", Kind("", dtype="bool")),
    (r".*paddings?", _BINARY),
    (r".*(cholesky|tril|_tri)(_\w+)?", Kind("cholesky", _SQUARE)),
    (r"(cov(ariance)?|precision|scale|rate)_matrix|cov(ariance)?", Kind("positive-definite", _SQUARE)),
    (r"(\w+_)?[uv]_matrix|cov_factor", Kind(ENTRY, (CLASSES, "R=1..2"))),
    (r"(?!adj).*matrix", Kind(ENTRY, _SQUARE)),
    (r"(scale_|cov_)?diag", Kind(POSITIVE, _VECTOR)),
    (r"(.*_)?logits?(_.*)?|log_.*|preferences|scores", Kind(LOGARITHM)),
    (r"probs?(_\w)?|probabilit(y|ies)|gate|quantile|epsilon|discounts?(_t)?|momentum|lambda_?", Kind(UNIT)),
    (r"(total_)?counts?", Kind("in 1..1000", dtype="i32")),
    (r"(.*_)?(actions?|indices|index|ids)(_\w+)?|a_t\w*", _LABELS),
    (
        r"(.*_)?(scale|rate|concentration\d?|df|temperature|sigma|std|stddev|var|variance|precision|bandwidth)"
        r"|alpha|beta|delta|eps|tau|dt|radius|weights?",
        Kind(POSITIVE),
    ),
    (r"(.*_)?(loc|mean|shift|bias|low|high|min|max|minimum|maximum)", Kind()),
    (r"(.*_)?labels?", Kind("in 0..1")),
)
# Before those: names whose meaning depends on the function's or the class's own.
_BY_OWNER = (
    ("categorical|multinomial|multiclass|softmax", "probs|labels?", _SIMPLEX),
    ("categorical|multinomial|softmax", "logits", Kind(LOGARITHM, _VECTOR)),
    ("binomial|poisson|gamma", "mean|low|high", Kind(POSITIVE)),
    ("wishart", "concentration|df", DEGREES_OF_WISHART),
)
_FIXED = (
    (r"(.*_)?(key|rng|seed)", ("jax.random.key(0)",)),
    (r"ax[ie]s|dim", ("-1",)),
    (r".*ndims", ("1", "0")),
    (r"event_shape", ("(3,)",)),
    (r"dtype", ("'float32'",)),
    (r"num_.*|n_.*|dimension|degree|order|.*_size", ("3",)),
)
_ORDERED = (("low", "high"), ("minimum", "maximum"), ("lower", "upper"), ("range_min", "range_max"), ("min", "max"))
_NOT_ARRAYS = re.compile(r"\b(str|bytes|Path\w*|Callable|Mapping|dict|Dict|type|Type|Protocol|Module|Shape|Config)\b")
_ARRAYS = re.compile(r"Array|ndarray|Numeric|Scalar|Tensor|float|Float|Num|Real|Any")
_SHAPE_IN_PROSE = re.compile(r"shape:? `*[\[(]([\w., +*-]*)[\])]|`*[\[(]([\w., ]*)[\])]`*-(?:array|:class)")
_JAXTYPING = re.compile(r"\b(Float|Real|Num|Inexact|Shaped|Complex|U?Int(?:eger)?|Bool)\d*\[[\w.]+, *['\"]([^'\"]*)")
_CLASS_AXES = re.compile(r"(num_|n_)?(classes|actions|features?\w*|dim|list_size)|K")


def _sides(words: list[str]) -> tuple[str, ...]:
    """Axes that only broadcast, as `...` and `*batch` do, are left out: vmap draws those."""

    def side(word: str) -> str:
        if word.isdecimal():
            return word
        if sum_ := re.fullmatch(r"(\d) ?\* ?\w+ ?\+ ?(\d)", word):
            return str(int(sum_[1]) * 3 + int(sum_[2]))
        name = re.sub(r"\W+", "_", word).strip("_0123456789")
        return (
            CLASSES if _CLASS_AXES.fullmatch(name) else _BATCH if re.match("batch|B$", name) else f"{name or 'N'}=2..4"
        )

    return tuple(side(word.lstrip("#")) for word in words if word.strip("._") and word[0] != "*")


def documentation_of(name: str, docstring: str) -> str:
    """The parameter's entry, in Google's, NumPy's or Sphinx's style."""
    heading = rf"^( *)(?::param (?:[\w.]+ )?)?{re.escape(name)}(?: ?\([^)\n]*\))? ?:"
    entry = re.search(rf"{heading}(.*(?:\n\1 +.*)*)", docstring, re.MULTILINE)
    return " ".join(entry[2].split()) if entry else ""


def _annotation(parameter: inspect.Parameter) -> str:
    """Without the arguments of a Callable, which are not the parameter's own."""
    text = "" if parameter.annotation is parameter.empty else inspect.formatannotation(parameter.annotation)
    return text.partition("Callable")[0] + "Callable" * ("Callable" in text)


def takes_a_float(parameter: inspect.Parameter) -> bool:
    return _annotation(parameter).strip("'") == "float"


def fixed_values(parameter: inspect.Parameter) -> tuple[str, ...]:
    """The texts to try, for a parameter that is a setting and no array."""
    annotation = _annotation(parameter).strip("'")
    by_name = next((texts for pattern, texts in _FIXED if re.fullmatch(pattern, parameter.name)), ())
    return (
        by_name
        or (("jax.random.key(0)",) if "PRNGKey" in annotation else ())
        or {
            "int": ("2", "1"),
            "bool": ("False",),
        }.get(annotation, ())
    )


def by_name(name: str, owner: str) -> Kind | None:
    owned = [(pattern, kind) for words, pattern, kind in _BY_OWNER if re.search(words, owner.lower())]
    return next((kind for pattern, kind in (*owned, *_BY_NAME) if re.fullmatch(pattern, name)), None)


def order_among(names: Collection[str]) -> dict[str, str]:
    """For an upper bound, the lower one."""
    return {high: low for low, high in _ORDERED if low in names and high in names}


def is_conventional(name: str) -> bool:
    """Whether the name alone says that it is an array of the problem's."""
    return by_name(name, "") is not None and not re.fullmatch(r"eps|max_\w+|min_\w+|\w+_max|mask|where", name)


def kinds_of(parameter: inspect.Parameter, owner: str, docstring: str) -> Iterator[Kind]:
    """The likeliest first. None at all if it is no array. `owner` is the name of the function or class."""
    annotation, words = _annotation(parameter), documentation_of(parameter.name, docstring)
    if annotation and (not _ARRAYS.search(annotation) or _NOT_ARRAYS.search(annotation.partition("[")[0])):
        return
    described = next((kind for pattern, kind in _BY_WORDS if re.search(pattern, words, re.IGNORECASE)), None)
    kind = described or by_name(parameter.name, owner) or Kind()
    # A graph's matrix has a structure that is not known here, and a capital letter begins the name of a class.
    if kind == Kind() and re.match("adj|graph|[A-Z][a-z]{3}", parameter.name):
        return
    if typed := _JAXTYPING.search(annotation):
        dtype = {"Bool": "bool", "Complex": "c64"}.get(typed[1], "i32" if "Int" in typed[1] else "f32")
        values = kind.values if dtype == kind.dtype else {"f32": REAL, "i32": "in 0..1"}.get(dtype, "")
        yield Kind(values, _sides(typed[2].split()), dtype)
        return
    if stated := _SHAPE_IN_PROSE.search(words):
        shape = _sides([word.strip() for word in (stated[1] or stated[2] or "").split(",")])
        yield replace(kind, shape=shape or kind.shape or ())
    yield kind
    if re.search("label|target|class", parameter.name) and not described:
        yield from (_LABELS, replace(_LABELS, values="in 0..1"))
