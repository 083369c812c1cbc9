// Arithmetic on non-negative sizes that stops at kHuge where it would overflow.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

namespace pypto::core {

inline constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
// A cache line, on every target.
inline constexpr int64_t kLine = 64;

inline int64_t times(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kHuge : product;
}

inline int64_t plus(int64_t a, int64_t b) {
  int64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? kHuge : sum;
}

inline int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }

inline int64_t round_up(int64_t a, int64_t b) { return times(ceil_div(a, b), b); }

// The half-open interval [begin, end).
struct Range {
  int64_t begin;
  int64_t end;
  int64_t size() const { return end - begin; }
};

// Part `part` of [0, total) cut into `parts` pieces whose sizes differ by one at most.
inline Range even_part(int64_t total, int64_t parts, int64_t part) {
  const auto edge = [&](int64_t i) { return total / parts * i + std::min(i, total % parts); };
  return {edge(part), edge(part + 1)};
}

}  // namespace pypto::core
