"""Outlines of programs in the shapes that an algebraic simplifier looks for.

Each is the left side of an identity, such as exp(a) * exp(b), or a slice of a concatenation. The identity holds only on
conditions, and a simplifier goes wrong by missing one. So an outline fixes only which steps follow each other, and
their shapes, settings and constants are drawn freely.

A word is one of the growers in `growing`, or an elementwise form. After a colon comes how the form gets its other
operand, as `computations.applied` reads that, or for `twin` the form that joins the two.
"""

_OF_FUNCTIONS = """
exp twin:multiply | exp twin:divide | exp log | log exp | exp power | exp divide:right | exp sqrt | log twin:add
power log | power power | power divide:right | power twin:multiply | power:constant sqrt | abs power:constant
sqrt log | sqrt divide:right | sqrt multiply:self | sqrt twin:multiply | sqrt power:constant | abs sqrt
rsqrt log | rsqrt divide:right | rsqrt multiply:self | rsqrt integer_pow | rsqrt reciprocal
multiply:self sqrt | multiply:self rsqrt | multiply:self log | integer_pow sqrt | add:constant log
exp add:constant log | log exp log
divide divide | divide divide:right | divide twin:divide | divide:constant twin:add | divide:constant multiply:constant
broadcast divide:right | sqrt broadcast divide:right | dot divide:constant | multiply:constant softmax
"""
_OF_ARITHMETIC = """
add:constant add:constant | subtract:constant add:constant | add:constant subtract:right | negative add
multiply:constant multiply:constant | multiply:constant twin:add | multiply:constant twin:multiply | multiply:self abs
maximum:constant minimum:constant | minimum:constant maximum:constant | maximum:constant maximum:constant
clamp clamp | clamp compare | clamp convert | clamp dynamic_slice | clamp gather
maximum compare | minimum:constant compare | abs compare | add:constant compare | multiply:self compare
compare select | compare twin:and | compare convert multiply | compare convert compare | select select
convert convert | convert convert convert | convert compare | convert reduce convert | convert dot convert
"""
_OF_INTEGERS = """
rem:constant rem:constant | add:constant rem:constant | mod:constant mod:constant | div:constant div:constant
div:constant multiply:constant | floor_divide:constant mod:constant | rem:constant compare | rem:constant gather
shift_left:constant shift_right:constant | and:constant compare | div:constant convert | mod:constant convert
"""
_OF_MOVEMENTS = """
pad pad | pad slice | pad dynamic_slice | pad gather | pad window | pad convert window | pad conv | pad dot | pad reduce
pad reshape slice | pad twin:add | broadcast pad | slice pad | slice slice | slice twin | slice twin concatenate
concatenate slice | concatenate concatenate | concatenate reduce | concatenate dot | concatenate reshape slice
flip flip | flip slice | flip reshape | flip dot | flip conv | flip pad conv | broadcast flip | flip dynamic_slice
reshape slice | reshape dynamic_slice | reshape transpose reshape | reshape reduce | reshape gather | reshape window
transpose transpose | transpose reshape dot | transpose reduce | transpose dynamic_slice | transpose conv
broadcast slice | broadcast dynamic_slice | broadcast reshape transpose | broadcast reduce | broadcast dot
broadcast gather | dynamic_slice dynamic_slice | dynamic_slice dot
dynamic_slice dynamic_update_slice | dynamic_update_slice add
dynamic_update_slice dynamic_slice | dynamic_update_slice dynamic_update_slice | dynamic_update_slice slice
gather gather | gather dot | scatter scatter | scatter twin:add | scatter add | order slice | order order
reduce reduce | reduce broadcast reduce | multiply reduce | multiply:constant reduce | window window | window slice
dot transpose | dot reduce | dot slice | dot dot | dot twin:add | dot multiply:constant | multiply:constant dot
conv multiply:constant | conv slice | conv twin:add | conv reduce | multiply:constant conv
"""
IDENTITIES = tuple(
    tuple(words.split())
    for table in (_OF_FUNCTIONS, _OF_ARITHMETIC, _OF_INTEGERS, _OF_MOVEMENTS)
    for line in table.strip().splitlines()
    for words in line.split("|")
)
