// Dot products of listed rows. Every instruction set adds in the same order: a sum for each lane of
// a line, and then one half of those onto the other until one is left. A long span is halved until
// its parts are short, so that the error grows with the logarithm of its length.
#pragma once

#include "core/kernels/factors.h"

namespace pypto::core {
namespace {

template <class T, int Bytes>
PYPTO_INLINE T add_lanes(const char* lanes) {
  if constexpr (Bytes == sizeof(T)) {
    return load<T>(lanes);
  } else {
    char half[Bytes / 2];
    Copy<T>::template apply<Bytes / 2>(half, lanes);
    Reduce<Sum, T>::template apply<Bytes / 2>(half, lanes + Bytes / 2);
    return add_lanes<T, Bytes / 2>(half);
  }
}

constexpr int64_t kLongestPart = 32 * kLine;

// Of the bytes from `at` to `end`.
template <class T>
PYPTO_INLINE T short_dot(const char* a, const char* b, int64_t at, int64_t end, auto request) {
  T total = 0;
  if (end - at >= kLine) {
    using Vector = typename Lanes<T, kVector>::Vector;
    Vector sums[kLine / kVector] = {};
    for (; at + kLine <= end; at += kLine) {
      request(at);
      for (int k = 0; k < kLine; k += kVector) {
        sums[k / kVector] += load<Vector>(a + at + k) * load<Vector>(b + at + k);
      }
    }
    total = add_lanes<T, kLine>(reinterpret_cast<const char*>(sums));
  }
  if (at == end) return total;
  request(at);
  for_each_short_piece<T>(at, end, [&]<int Bytes>(Width<Bytes>, int64_t start) {
    char products[Bytes];
    Each<T>{b}.template multiply<Bytes>(products, a + start, start);
    total += add_lanes<T, Bytes>(products);
  });
  return total;
}

template <class T>
T long_dot(const char* a, const char* b, int64_t at, int64_t end, auto request) {
  if (end - at <= kLongestPart) return short_dot<T>(a, b, at, end, request);
  const int64_t middle = at + (end - at) / (2 * kLine) * kLine;
  const T first = long_dot<T>(a, b, at, middle, request);
  return first + long_dot<T>(a, b, middle, end, request);
}

template <class T>
void dot_rows(Rows<char> to, Rows<const char> one, Rows<const char> other, int64_t count,
              const Row& row) {
  const int64_t bytes = row.length * sizeof(T);
  const int64_t span = row.factor_span * sizeof(T);
  const auto write = [&](int64_t i, auto request) __attribute__((always_inline)) {
    char* out = to[i];
    const char *const a = one[i], *const b = other[i];
    for (int64_t at = 0; at < bytes; at += span, out += sizeof(T)) {
      store(out, span <= kLongestPart ? short_dot<T>(a, b, at, at + span, request)
                                      : long_dot<T>(a, b, at, at + span, request));
    }
  };
  with_later_rows(count, row, bytes, write, one, other);
}

DotKernel select_dots(Number number) {
  return with_plain_float(number, []<class T>(T) -> DotKernel { return dot_rows<T>; });
}

}  // namespace
}  // namespace pypto::core
