"""Device code: the reductions, with the CPU's bits.

Elements are loaded and stored as signed integers, *words*. KIND says what they stand for: "signed",
"unsigned", "float16", "bfloat16" or "float32". A *total* is what a reduction carries along.
"""

import triton
import triton.language as tl


@triton.jit
def widen(words: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    """The numbers, in a type of at least 32 bits. An unsigned one keeps its word's sign."""
    if KIND == "bfloat16":
        wide = (words.to(tl.int32) << 16).to(tl.float32, bitcast=True)
    elif KIND == "float16":
        wide = words.to(tl.float16, bitcast=True).to(tl.float32)
    elif KIND == "float32":
        wide = words.to(tl.float32, bitcast=True)
    elif words.dtype == tl.int64:
        wide = words
    else:
        wide = words.to(tl.int32)
    return wide


@triton.jit
def narrow(wide: tl.tensor, WORD: tl.constexpr, KIND: tl.constexpr) -> tl.tensor:
    """Rounds or wraps. bfloat16 is rounded to even by hand, as not every cast does that."""
    if KIND == "bfloat16":
        # A NaN from arithmetic is quiet. Without its payload, rounding cannot carry out of it.
        bits = tl.where(wide == wide, wide.to(tl.int32, bitcast=True), 0x7FC00000)
        words = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(tl.int16)
    elif KIND == "float16":
        words = wide.to(tl.float16).to(tl.int16, bitcast=True)
    elif KIND == "float32":
        words = wide.to(tl.int32, bitcast=True)
    else:
        words = wide.to(WORD)
    return words


@triton.jit
def _flip_sign_bit(words: tl.tensor) -> tl.tensor:
    bits: tl.constexpr = words.dtype.primitive_bitwidth
    return words ^ tl.full([], -(2 ** (bits - 1)), words.dtype)


@triton.jit
def negate_if(words: tl.tensor, NEGATED: tl.constexpr, KIND: tl.constexpr) -> tl.tensor:
    if NEGATED:
        if KIND == "signed" or KIND == "unsigned":
            words = (-widen(words, KIND)).to(words.dtype)
        else:
            words = _flip_sign_bit(words)
    return words


@triton.jit
def multiply(words: tl.tensor, factors: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    return narrow(widen(words, KIND) * widen(factors, KIND), words.dtype, KIND)


@triton.jit
def start(words: tl.tensor, REDUCE: tl.constexpr, KIND: tl.constexpr) -> tl.tensor:
    """The total of one term. Widening a float16 could change the bits of a NaN that is kept."""
    if (REDUCE == "amax" or REDUCE == "amin") and KIND == "float16":
        total = words.to(tl.float16, bitcast=True)
    elif (REDUCE == "amax" or REDUCE == "amin") and KIND == "unsigned":
        total = widen(_flip_sign_bit(words), KIND)
    else:
        total = widen(words, KIND)
    return total


@triton.jit
def step(
    total: tl.tensor,
    words: tl.tensor,
    REDUCE: tl.constexpr,
    KIND: tl.constexpr,
    PRECISE: tl.constexpr,
) -> tl.tensor:
    if REDUCE == "amax" or REDUCE == "amin":
        new = start(words, REDUCE, KIND)
        if REDUCE == "amax":
            stays = new <= total
        else:
            stays = new >= total
        if total.dtype.is_floating():
            stays = stays | (total != total)
        total = tl.where(stays, total, new)
    else:
        if REDUCE == "prod":
            total = total * widen(words, KIND)
        else:
            total = total + widen(words, KIND)
        if KIND == "float16" or KIND == "bfloat16":
            if not PRECISE:
                total = widen(narrow(total, words.dtype, KIND), KIND)
    return total


@triton.jit
def _split(bits: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """A float32 with no sign, as `whole * 2 ** (exponent - 150)`."""
    field = bits >> 23
    if_normal = -field >> 31
    return (bits & 0x7FFFFF) | (if_normal & 0x800000), field + 1 + if_normal


@triton.jit
def _excess(
    dividend: tl.tensor, divisor: tl.tensor, guess: tl.tensor, HALF: tl.constexpr
) -> tl.tensor:
    """Has the sign of `dividend / divisor - guess`, less half of guess's last place if HALF.

    All three are the bits of float32s. For a guess within a few places, the remainder is far below
    2^31, so its two terms may wrap. No product of floats is involved, which could be fused.
    """
    whole, exponent = _split(dividend)
    by, by_exponent = _split(divisor)
    guessed, guessed_exponent = _split(guess)
    # An A2 cannot shift each element by an amount of its own.
    shift = exponent - by_exponent - guessed_exponent + 151
    scale = ((shift + 127) << 23).to(tl.float32, bitcast=True).to(tl.int32)
    return whole * scale - (2 * guessed + HALF) * by


@triton.jit
def _divide(total: tl.tensor, count: tl.tensor, TO_ODD: tl.constexpr) -> tl.tensor:
    """The exact quotient, rounded to nearest. A 950's own may be one place to either side of that.

    With TO_ODD, an inexact one gets an odd last bit, so that it then rounds to 16 bits as the exact
    one does.
    """
    divisor = tl.full(total.shape, count.to(tl.float32), tl.float32)
    bits = total.to(tl.int32, bitcast=True)
    dividend = bits & 0x7FFFFFFF
    by = divisor.to(tl.int32, bitcast=True)
    rough = tl.div_rn(total, divisor).to(tl.int32, bitcast=True) & 0x7FFFFFFF
    # Shifts stand for comparisons, which an A2 makes one integer at a time.
    result = rough - 1 - ((rough - 1) >> 31)
    for _ in tl.static_range(2):
        result -= -(_excess(dividend, by, result, 1) + (result & 1)) >> 31
    if TO_ODD:
        excess = _excess(dividend, by, result, 0)
        result += ((excess >> 31) - (-excess >> 31)) & ((result & 1) - 1)
    if_finite = (dividend - 0x7F800000) >> 31
    result = (result & if_finite) | (rough & ~if_finite)
    return (result | (bits ^ dividend)).to(tl.float32, bitcast=True)


@triton.jit
def _divide_words(words: tl.tensor, count: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    """Rounds down."""
    whole = words.to(tl.int64)
    if KIND == "signed":
        quotient = whole // count
        quotient = tl.where(quotient * count > whole, quotient - 1, quotient)
    elif words.dtype == tl.int64:
        even = ((whole >> 1) & 0x7FFFFFFFFFFFFFFF) // count * 2
        quotient = tl.where(whole - even * count >= count, even + 1, even)
    else:
        quotient = (whole & ((1 << words.dtype.primitive_bitwidth) - 1)) // count
    return quotient


@triton.jit
def finish(
    total: tl.tensor,
    count: tl.tensor,
    WORD: tl.constexpr,
    REDUCE: tl.constexpr,
    KIND: tl.constexpr,
    PRECISE: tl.constexpr,
) -> tl.tensor:
    """The words to store, from the total of `count` terms."""
    if REDUCE == "amax" or REDUCE == "amin":
        if KIND == "bfloat16":
            words = (total.to(tl.int32, bitcast=True) >> 16).to(WORD)
        elif KIND == "unsigned":
            words = _flip_sign_bit(total.to(WORD))
        else:
            words = total.to(WORD, bitcast=KIND != "signed")
    elif REDUCE != "mean":
        words = narrow(total, WORD, KIND)
    elif total.dtype != tl.float32:
        words = _divide_words(total.to(WORD), count, KIND).to(WORD)
    elif KIND == "float32" or PRECISE:
        words = narrow(_divide(total, count, False), WORD, KIND)
    else:
        words = narrow(_divide(total, count, True), WORD, KIND)
    return words
