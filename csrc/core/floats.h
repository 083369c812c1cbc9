// The floating-point types narrower than float32. Each converts to float exactly, and from float to
// the nearest value, ties to even, as PyTorch's types of the same names do.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#define PYPTO_INLINE inline __attribute__((always_inline))

namespace pypto::core {

// What a format makes of its last codes, and so of a number that is too large for it.
enum class Top {
  Infinity,    // as IEEE 754
  Nan,         // the very last code is NaN, and a number that is too large becomes that
  Saturating,  // the same codes, but a number that is too large becomes the largest
  SignedZero,  // every code is a number, but for -0, which is NaN
};

// The conversions have no branches, so loops over them vectorise.
template <int Exponent, int Fraction, Top Kind>
struct SmallFloat {
  using Bits = std::conditional_t<(Exponent + Fraction < 8), uint8_t, uint16_t>;
  Bits bits;

  SmallFloat() = default;

  PYPTO_INLINE explicit SmallFloat(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const auto size = int32_t(word & 0x7fffffff);
    // Adding a number whose last place is the least subnormal lets the processor do the rounding.
    constexpr int32_t kRounder = (127 + 24 - kBias - Fraction) << 23;
    const int32_t subnormal =
        std::bit_cast<int32_t>(std::bit_cast<float>(size) + std::bit_cast<float>(kRounder)) -
        kRounder;
    const int32_t normal =
        (size - kRebias + (1 << (kShift - 1)) - 1 + (size >> kShift & 1)) >> kShift;
    int32_t code = choose(size < kRebias + (1 << 23), subnormal, normal);
    code = choose(code > kLargest, kLargest + (Kind != Top::Saturating), code);
    code = choose(size > kFloatInfinity, kNan, code);
    const bool has_sign = Kind != Top::SignedZero || code != 0;
    bits = Bits(code | (has_sign ? word >> (31 - Exponent - Fraction) & kSign : 0));
  }

  PYPTO_INLINE operator float() const {
    const int32_t code = bits & (kSign - 1);
    constexpr auto kLeast = std::bit_cast<float>((127 + 1 - kBias - Fraction) << 23);
    int32_t size = choose(code < 1 << Fraction, std::bit_cast<int32_t>(float(code) * kLeast),
                          (code << kShift) + kRebias);
    if constexpr (Kind == Top::SignedZero) {
      size = choose(bits == kSign, kFloatInfinity | 1 << 22, size);
    } else {
      size = choose(code > kLargest, kFloatInfinity | code << kShift, size);
    }
    return std::bit_cast<float>(uint32_t(size) | uint32_t(bits & kSign)
                                                     << (31 - Exponent - Fraction));
  }

  // The greatest or least value: an infinity, if the format has one.
  static PYPTO_INLINE SmallFloat limit(bool negative) {
    return std::bit_cast<SmallFloat>(Bits((kLargest + (Kind == Top::Infinity)) | negative * kSign));
  }

 private:
  static constexpr int kBias = (1 << (Exponent - 1)) - (Kind != Top::SignedZero);
  static constexpr int kShift = 23 - Fraction;
  static constexpr int32_t kSign = 1 << (Exponent + Fraction);
  static constexpr int32_t kRebias = (127 - kBias) << 23;
  static constexpr int32_t kFloatInfinity = 0x7f800000;
  static constexpr int32_t kLargest = Kind == Top::Infinity     ? kSign - (1 << Fraction) - 1
                                      : Kind == Top::SignedZero ? kSign - 1
                                                                : kSign - 2;
  static constexpr int32_t kNan = Kind == Top::SignedZero ? kSign
                                  : sizeof(Bits) == 1     ? kSign - 1
                                                          : kSign - (1 << (Fraction - 1));

  static PYPTO_INLINE int32_t choose(bool first, int32_t a, int32_t b) {
    return (a & -int32_t(first)) | (b & ~-int32_t(first));
  }
};

using Half = SmallFloat<5, 10, Top::Infinity>;
using E4M3 = SmallFloat<4, 3, Top::Nan>;
using E4M3Saturating = SmallFloat<4, 3, Top::Saturating>;
using E5M2 = SmallFloat<5, 2, Top::Infinity>;
using E4M3Fnuz = SmallFloat<4, 3, Top::SignedZero>;
using E5M2Fnuz = SmallFloat<5, 2, Top::SignedZero>;

// The upper half of a float32.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;

  PYPTO_INLINE explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    bits = value != value ? 0x7fc0 : uint16_t((word + 0x7fff + (word >> 16 & 1)) >> 16);
  }

  PYPTO_INLINE operator float() const { return std::bit_cast<float>(uint32_t(bits) << 16); }

  static PYPTO_INLINE BFloat16 limit(bool negative) {
    return std::bit_cast<BFloat16>(uint16_t(negative ? 0xff80 : 0x7f80));
  }
};

}  // namespace pypto::core
