"""Run a case, and hand its outputs to the judge with a specification of what they should be."""
