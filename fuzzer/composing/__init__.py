"""Generated programs of several ops, which are meant to catch the compiler.

A program is stored as statements (`syntax`), each of which applies a `Form`. From those come its Python text
(`writing`) and its graph (`lowering`). The graph is made without JAX, so it shares no mistake with what it judges.
`growing` draws programs, and `edits` proposes simpler ones.
"""
