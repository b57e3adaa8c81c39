"""Every kind of step but loops and branches. Their meanings are the catalogue's or NumPy's, never JAX's."""

from fuzzer.composing.forms import elementwise, indexing, movement, reductions, sharding
from fuzzer.composing.forms.record import Form, Law
from fuzzer.composing.syntax import Body, Statement

FORMS = {form.name: form for module in (elementwise, indexing, movement, reductions, sharding) for form in module.FORMS}
# These make an array out of nothing, and are not counted as ops.
SOURCES = ("constant", "iota")

__all__ = ["FORMS", "SOURCES", "Form", "Law", "family_of", "ops_of"]


def ops_of(body: Body) -> list[Statement]:
    return [step for step in body.all_statements() if step.form not in SOURCES]


def family_of(step: Statement) -> str:
    return step.form if step.blocks else FORMS[step.form].family
