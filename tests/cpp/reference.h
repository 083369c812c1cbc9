// What combining two numbers means, written without the core's types or reductions. A narrow float
// is looked up among all the values that its format has.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <vector>

#include "core/reductions.h"
#include "expect.h"

namespace reference {

using pypto::core::Combine;
using pypto::core::Number;

class Format {
 public:
  // Only numbers well inside the format's range are asked of it, so its last exponent is left out.
  Format(int exponent, int fraction, int bias, bool signed_zero)
      : sign_(1 << (exponent + fraction)), signed_zero_(signed_zero) {
    for (uint64_t code = 0; code < sign_ - (1 << fraction); ++code) {
      const int power = code >> fraction;
      const double digits = code % (1 << fraction) + (power > 0 ? 1 << fraction : 0);
      sizes_.push_back(std::ldexp(digits, std::max(power, 1) - bias - fraction));
    }
  }

  double value(uint64_t bits) const { return (bits & sign_ ? -1 : 1) * sizes_.at(bits % sign_); }

  uint64_t nearest(double value) const {
    const double size = std::abs(value);
    uint64_t code = std::lower_bound(sizes_.begin(), sizes_.end(), size) - sizes_.begin();
    EXPECT(code < sizes_.size());
    if (code > 0) {
      const double below = size - sizes_[code - 1], above = sizes_[code] - size;
      code -= below < above || (below == above && code % 2 == 1);
    }
    return code | (std::signbit(value) && (signed_zero_ || code > 0) ? sign_ : 0);
  }

 private:
  uint64_t sign_;
  bool signed_zero_;
  std::vector<double> sizes_;
};

inline const Format& format_of(Number number) {
  static const std::map<Number, Format> formats = {
      {Number::Half, {5, 10, 15, true}},    {Number::BFloat16, {8, 7, 127, true}},
      {Number::E4M3, {4, 3, 7, true}},      {Number::E4M3Saturating, {4, 3, 7, true}},
      {Number::E5M2, {5, 2, 15, true}},     {Number::E4M3Fnuz, {4, 3, 8, false}},
      {Number::E5M2Fnuz, {5, 2, 16, false}}};
  return formats.at(number);
}

// Numbers are passed as their bits.
inline double value_of(Number number, uint64_t bits) {
  if (number == Number::Double) return std::bit_cast<double>(bits);
  if (number == Number::Float) return std::bit_cast<float>(uint32_t(bits));
  return format_of(number).value(bits);
}

inline uint64_t rounded(Number number, double value) {
  if (number == Number::Double) return std::bit_cast<uint64_t>(value);
  if (number == Number::Float) return std::bit_cast<uint32_t>(float(value));
  return format_of(number).nearest(value);
}

// An integer, with its sign.
inline __int128 integer_of(Number number, uint64_t bits) {
  const int width = 8 * size_of(number);
  const bool is_signed = number == Number::Int8 || number == Number::Int16 ||
                         number == Number::Int32 || number == Number::Int64;
  const __int128 range = __int128{1} << width, plain = bits % range;
  return is_signed && plain >= range / 2 ? plain - range : plain;
}

inline bool is_below(Number number, uint64_t a, uint64_t b) {
  if (is_floating(number)) return value_of(number, a) < value_of(number, b);
  return integer_of(number, a) < integer_of(number, b);
}

// A double has over twice the digits of any narrower float, so going through it rounds as once.
inline uint64_t combined(Combine combine, Number number, uint64_t a, uint64_t b) {
  if (combine == Combine::Overwrite) return b;
  if (combine == Combine::Max) return is_below(number, a, b) ? b : a;
  if (combine == Combine::Min) return is_below(number, b, a) ? b : a;
  const bool product = combine == Combine::Product;
  if (number == Number::Bool) return product ? a & b : a | b;
  if (!is_floating(number)) return product ? a * b : a + b;
  const double x = value_of(number, a), y = value_of(number, b);
  return rounded(number, product ? x * y : x + y);
}

inline uint64_t divided(Number number, uint64_t sum, int64_t count) {
  if (is_floating(number)) return rounded(number, value_of(number, sum) / count);
  const __int128 total = integer_of(number, sum);
  return (total - (total % count + count) % count) / count;
}

}  // namespace reference
