// The division that ends a mean.
#pragma once

#include "core/kernels/ops.h"

namespace pypto::core {
namespace {

// Up to here a divisor is exact in the type that computes, and has so few digits that a quotient
// which is rounded a second time, to 16 bits, comes out as if rounded once.
template <class T>
constexpr int64_t kMostDivisor = int64_t{1} << (kIsFloat16<T>    ? 11
                                                : sizeof(T) == 4 ? 24
                                                                 : 53);

template <class T>
void divide_rows(Rows<char> to, const int64_t* divisors, int64_t count, const Row& row) {
  const int64_t bytes = row.length * sizeof(T);
  for (int64_t i = 0; i < count; ++i) {
    char* const out = to[i];
    if (bytes == sizeof(T) && divisors[i] <= kMostDivisor<T>) {
      store(out, T(load<T>(out) / Computed<T>(divisors[i])));
      continue;
    }
    if (divisors[i] > kMostDivisor<T>) {
      general_divide(kNumberOf<T>)({.base = out, .numbers = to.numbers, .scale = 0}, divisors + i,
                                   1, row);
      continue;
    }
    const Computed<T> divisor = divisors[i];
    int64_t at = 0;
    if constexpr (kIsFloat16<T>) {
      for (; at + kVector <= bytes; at += kVector) {
        const auto sums = Pair<T, kVector>::widen(out + at);
        Pair<T, kVector>{sums.first / divisor, sums.second / divisor}.narrow(out + at);
      }
    }
    for (; at < bytes; at += sizeof(T)) store(out + at, T(load<T>(out + at) / divisor));
  }
}

DivideKernel select_divide(Loop loop, Number number) {
  if (loop == Loop::GeneralDivide) return general_divide(number);
  return with_common_float(number, []<class T>(T) -> DivideKernel { return divide_rows<T>; });
}

}  // namespace
}  // namespace pypto::core
