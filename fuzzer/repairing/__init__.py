"""Find a formula that computes the same function without its failures, and verify it.

A function's jaxpr is read into a term (`reading`). Its exact values on a sample of inputs (`balls`, `goals`) steer a
search (`search`) through equal terms, which general rules produce (`rules/`). Where no one term is right everywhere,
several are joined at measured thresholds (`branches`). Derivatives get guards or a rule of their own (`derivatives`).
The result is written as Python (`writing`), and that text is what runs and is judged, on fresh inputs (`verifying`).
"""
