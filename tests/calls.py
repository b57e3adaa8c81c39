from fuzzer.execution.cases import CallOptions, case_for
from fuzzer.targets.catalogued import catalogued


def case_of(name, args, kwargs, **options):
    """One call of a catalogued op."""
    return case_for(catalogued(name), args, kwargs, CallOptions(**options))
