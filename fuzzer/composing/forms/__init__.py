"""Every kind of step but loops and branches. The meanings are NumPy's, since XLA is under test."""

from fuzzer.composing.forms import elementwise, movement, reductions
from fuzzer.composing.forms.record import Form, Law

FORMS = {form.name: form for module in (elementwise, movement, reductions) for form in module.FORMS}
# These make an array out of nothing, and are not counted as ops.
SOURCES = ("constant", "iota")

__all__ = ["FORMS", "SOURCES", "Form", "Law"]
