"""The numbers that decide a verdict or a severity, each with its reason.

A "roundoff" is the unit roundoff u of a format: the largest relative error of one correct rounding. Limits that depend
on the format are given by its width in bits. `python -m benchmarks.calibration` measures how much of each calibrated
limit healthy code uses. The others follow from the reasons given here.

Sample counts, step sizes and budgets of work are named in the module that uses them, and so are the figures that one
op's documentation states.
"""

from fuzzer.oracle.operations import Rounding

# --- How far an element may be off ---------------------------------------------------------------------------------

# Question A allows each step of a traced function this many roundoffs, added in quadrature. A correct rounding has a
# standard deviation of 0.43, so the largest of a million errors stays under 3, and the rest is for the error of
# estimating their spread. An 8-bit result has 3 or 4 significant bits, so more than 4 would pass a zero. Calibrated.
STEP_LIMIT = {8: 4.0, 16: 8.0, 32: 8.0, 64: 8.0}

# And it allows a catalogued op so many for its inputs and its result. Its steps are hidden, and may be a library's
# function (JAX publishes 10 for tanh) or a short chain. Calibrated.
OP_LIMIT = {8: 4.0, 16: 12.0, 32: 16.0, 64: 16.0}

# Question B moves each input by this many roundoffs, all in the worst direction. A formula that loses more than two
# digits beyond its condition number is unstable by any textbook's measure. The narrow formats have no two digits to
# lose. Calibrated.
INPUT_LIMIT = {8: 4.0, 16: 16.0, 32: 100.0, 64: 100.0}

# The errors of many elements must also be small on average: their RMS may use this share of the limit, once there
# are so many of them. Fewer get a share between this and 1. Calibrated.
TYPICAL_SHARE = 1 / 4
TYPICAL_COUNT = 32

# How many roundings one step of each kind is worth, in 32 and 64 bits. The narrow formats are computed in float32,
# so there each is worth one. Calibrated.
STEP_WEIGHTS = {Rounding.ELEMENTARY: 1.0, Rounding.COMPOUND: 2.5, Rounding.SPECIAL: 12.5}
# A complex product, quotient or function is several real ones.
COMPLEX_WEIGHT = 2.0

# A sum of n terms taken left to right errs by 0.3 u sqrt(n) times the hypot of its result and the 2-norm of its
# terms, as a standard deviation. The limit is this many of those units, so over 15 deviations out. Calibrated.
SUM_LIMIT = 5.0
# Roundings that all fall the same way, as those of equal terms do, add up to a known amount, and not a random one.
# The limit allows this many times that amount, since the RMS of many such errors gets only a share of it.
BIAS_MARGIN = 8.0
# A reduction in a 16-bit dtype may round each partial sum, in XLA's blocks of 32, on up to three levels.
NARROW_SUM_TERMS = 96

# A literal of a derivative rule is within one roundoff of the number that it stands for, or two if it was computed
# from another. What is left over after this much is the rule's own error.
LITERAL_LIMIT = 2.5

# A rounding to whole levels has a standard deviation of 0.29 of one. The limit is this many levels, so 8.6 deviations
# out, which leaves room for estimating their spread from 16 samples.
LEVEL_LIMIT = 2.5
# A quantiser may keep this many times its typical entry in range. Normal data need 4 or 5, and heavy tails 10 or 20.
# Past this, a typical int8 is under 4, with two of its seven bits left.
MOST_HEADROOM = 32.0

# LAPACK's allowance for a backward error, in roundoffs: a matrix this near to singular may break down.
BREAKDOWN = 30.0

# Sums and products of whole numbers up to this size must be exact, as long as no partial result can round.
SMALL_INTEGER = 256

# --- Results that are explained, and still no pass -----------------------------------------------------------------

# An error past this share of the element, and of its leaf's RMS, leaves less than one right decimal digit.
NO_DIGIT = 0.1
# An entry counts toward its leaf's RMS with at most this many times the median, so that one huge entry does not
# make light of the errors of all the others.
OUTLIER = 8.0

# --- Errors that one line could avoid -------------------------------------------------------------------------------

# A line of a narrow program is at fault only if the RMS error is this many roundoffs of its dtype, which is what some
# 90 independent roundings add up to, and widening the line cuts that by this factor, so that it had 8/9 of the square.
AVOIDABLE_ROUNDOFFS = 4.0
AVOIDABLE_GAIN = 3.0
# The RMS of one correct rounding, in roundoffs.
TYPICAL_ROUNDING = 0.43

# --- Severity ------------------------------------------------------------------------------------------------------

# A failure of question A alone is marginal, and so `low`, while the error is under this many roundoffs for each step,
# and an RMS error under so many. In 32 and 64 bits the first is question B's limit. These are chosen:
# the calibration shows only that healthy code does not reach them.
CLEAR_LIMIT = {8: 8.0, 16: 32.0, 32: 100.0, 64: 100.0}
CLEAR_TYPICAL_LIMIT = {8: 2.0, 16: 5.0, 32: 25.0, 64: 25.0}
# An op that is held to question B's limit already has a margin too.
LEAST_MARGIN = 5.0

# An op that loses no more than this share of its bits is `medium`. JAX tests its special functions and
# distributions to about half their bits, 1e-4 or 1e-3 in float32. A quarter is past the limit only in 64 bits.
LOST_SHARE_OF_ROUTINES = 1 / 2
LOST_SHARE = 1 / 4

# A guard that changes a result by less than this share of it is `low`.
SLIGHT_GUARD = 0.01

# --- When hardware floats are believed -----------------------------------------------------------------------------

# The noise that each step gets, to see how far a result in float64 can be trusted: 512 of its roundoffs. One sample
# of the noise is this many times too small once in 400, and then a second one is taken.
DOUBT = 2.0**-44
# The same in long doubles, which judge float64: 8 roundoffs, as only 11 bits are to spare.
EXTENDED_DOUBT = 2.0**-61
# And in float64 for a float64 function too large for mpmath, where there are none to spare: 2 roundoffs.
LAST_DOUBT = 2.0**-52

# The error of a finite difference is estimated from one other step size, so the estimate is multiplied by this.
COARSE_STEP_MARGIN = 4
# A rule is suspected only of what is left of its error after this many times the doubt of either side.
RULE_DOUBTS = 4

# Two references confirm a failure if they differ by at most this share of JAX's error, which is then not theirs.
SECOND_OPINION_SHARE = 1 / 16

# A condition number from float64 has several right digits below this.
TRUSTED_CONDITION = 1e9
# A matrix needs no look in mpmath if that times a roundoff is under the first of these, or if not trusted, the second.
CLEARLY_REGULAR, SURELY_REGULAR = 0.5, 1e-3

# Sensitivities come from float64 if its values agree with the reference to the first share, as they need only one
# digit. The second is for a condition number that is reported after the result has lost all of its own.
SOUND_SHARE, SOUND_SHARE_AFTER_CANCELLING = 2.0**-20, 2.0**-44
# And only for inputs of these sizes, whose fifth powers float64 still holds.
SOUND_RANGE = (1e-60, 1e60)

# A spread from a few samples is seldom too small by more than this factor. An error beyond it gets no more samples.
SAMPLING_MARGIN = 3

# --- Kinks, jumps and poles ------------------------------------------------------------------------------------------

# A tiny move has crossed a jump if it changes a result by this share of what a far larger move does.
JUMP_SHARE = 1 / 4
# A relative change below this, 8 roundoffs of float64, may be the rounding of the two values that are compared.
LEAST_SEEN_CHANGE = 2.0**-50

# A function oscillates if it turns so often within reach of its inputs, by swings of this share of its value. Fewer
# turns could be one peak and one trough.
LEAST_TURNS, LEAST_SWING = 3, 1 / 64
# Closing in on a pole by equal factors, each step gains at least this share of the one before. A logarithm, the weakest
# pole, gains all of it.
POLE_GROWTH = 0.9

# A one-sided difference this many times any slope beside the point has crossed a jump of the function itself.
STEEPEST_SIDE = 1024

# --- Ordinary and extreme inputs -------------------------------------------------------------------------------------

# A bound of the ordinary range that was typed as a decimal may have been rounded outward, so it is widened by these.
BELOW_BOUND, ABOVE_BOUND = 0.99, 1.01

# An RMS error is put down to extreme inputs if more than this share of one input is extreme: it speaks of most.
EXTREME_SHARE = 0.5

# --- What nearby inputs explain --------------------------------------------------------------------------------------

# A function is not linear within reach if opposite moves fail to cancel by this share of the tolerance.
BENT_SHARE = 1 / 2
# A result is refuted if, as a multiple of the exact value, it is this factor outside the square of the range that
# nearby inputs give. The inputs are only sampled, so the margin is wide.
REFUTING_MARGIN = 4
# Changes beyond the linear range that differ by more than this factor are not the one value across a jump.
WILD_FACTOR = 1.1

# Each rehearsal of an adaptive solver: its noise as a share of a step's allowance, and the margin on the change that it
# makes. Half a roundoff is what rounding does. Two roundoffs also bring about what that does only now and then, such
# as one more step, and so need less margin.
COURSES = ((1 / 16, 3.0), (1 / 4, 1.5)) * 4
