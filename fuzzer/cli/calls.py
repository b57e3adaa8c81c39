"""From the TARGET and the VALUEs of `check` and `profile` to the call that they describe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fuzzer.api.subjects import Call, Subject, subject_of
from fuzzer.cli.dtypes import as_outputs, in_dtype, refuse_lost_tensors, refuse_overflow
from fuzzer.cli.tables import TextFormat
from fuzzer.cli.targets import keywords_from, target_for
from fuzzer.cli.values import parse_operands
from fuzzer.errors import UsageError
from fuzzer.execution.cases import CallOptions, case_for, exact_positions
from fuzzer.model import Target
from fuzzer.targets.function import Function
from strategies.formats import Array


@dataclass(frozen=True)
class TypedCall:
    target: Target
    args: Sequence[Any]
    kwargs: dict[str, Any]
    trusting: bool
    reference: str | None

    @staticmethod
    def read(
        name: str,
        values: Sequence[str],
        keywords: Sequence[str],
        text_format: TextFormat,
        *,
        trusting: bool = False,
        reference: str | None = None,
    ) -> "TypedCall":
        args = [operand for text in values for operand in parse_operands(text, text_format)]
        target = target_for(name, len(args), trusting=trusting, reference=reference)
        return TypedCall(target, args, keywords_from(keywords, target, text_format), trusting, reference)

    def subject(self, dtype: str | None, how: CallOptions) -> Subject:
        """In this dtype, or else in the values' own."""
        how = replace(how, dtype=dtype or "float32", exact=exact_positions(how.exact, len(self.args)))
        args = [in_dtype(value, dtype) for value in self.args]
        kwargs = {name: in_dtype(value, dtype) for name, value in self.kwargs.items()}
        if not any(isinstance(value, dict) for value in args):
            case = case_for(self.target, args, kwargs, how)
            refuse_overflow(case, self.args, self.kwargs)
            return Subject(case)
        if not isinstance(self.target, Function):
            raise UsageError(
                f"a .safetensors file with several tensors is a dict, which {self.target.name} cannot take"
            )
        for given, stored in zip(self.args, args, strict=True):
            refuse_lost_tensors(given, stored)
        call = Call(self.target.called, args, kwargs, how.transform, how.wrt, how.output, how.backend, exact=how.exact)
        gradients = "trust" if self.trusting else "check"
        return subject_of(replace(call, custom_gradients=gradients, reference=self.reference, name=self.target.name))


def outputs_in(text: str, subject: Subject, text_format: TextFormat) -> list[Array]:
    """For --got. Named tensors go by their names if the function gives a dict, and otherwise in the names' order."""
    values = parse_operands(text, text_format)
    if isinstance(named := values[0], dict):
        if subject.from_tree and subject.gives_a_dict:
            return subject.outputs_from(named)
        values = [named[name] for name in sorted(named)]
    return as_outputs(values, subject.case)
