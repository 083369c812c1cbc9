// float16 and bfloat16 rows summed in float32.
#pragma once

#include <ATen/cpu/vec/functional.h>

#include "core/kernels/rows.h"

namespace pypto::core {
namespace {

// One vector of float16 as two of float32, with the interface of BFloat16Pairs.
struct WideHalves {
  using Narrow = at::vec::Vectorized<c10::Half>;
  at::vec::Vectorized<float> first;
  at::vec::Vectorized<float> second;

  static PYPTO_INLINE WideHalves widen(const char* from) {
    const auto [low, high] = at::vec::convert_to_float<c10::Half>(Narrow::loadu(from));
    return {low, high};
  }
  PYPTO_INLINE WideHalves operator+(const WideHalves& other) const {
    return {first + other.first, second + other.second};
  }
  PYPTO_INLINE void narrow(char* to) const {
    at::vec::convert_from_float<c10::Half>(first, second).store(to);
  }
};

// The sums of a row's whole lines are kept in whichever order this type has them.
template <class T>
using Widened =
    std::conditional_t<std::is_same_v<T, c10::Half>, WideHalves, BFloat16Pairs<kVector>>;

// Moving the two vectors one by one keeps them out of the stack.
template <class Pair>
PYPTO_INLINE Pair load_sums(const char* sums) {
  using Vector = decltype(Pair::first);
  return {load<Vector>(sums), load<Vector>(sums + sizeof(Vector))};
}

template <class T, bool Accumulate>
void onto_sums(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  const int64_t bytes = row.length * sizeof(T);
  const auto line = [](char* sums, const char* in, int64_t at, const char* /*next_sums*/,
                       const char* next_in, int64_t next) {
    prefetch(next_in, next);
    for (int64_t end = at + kLine; at < end; at += sizeof(Widened<T>) / 2) {
      Widened<T> total = Widened<T>::widen(in + at);
      if constexpr (Accumulate) total = load_sums<Widened<T>>(sums + 2 * at) + total;
      store(sums + 2 * at, total.first);
      store(sums + 2 * at + sizeof(total.first), total.second);
    }
  };
  interleave(to, from, count, bytes, line, [&](char* sums, const char* in, int64_t at) {
    for (; at < bytes; at += sizeof(T)) {
      const float value = load<T>(in + at);
      store(sums + 2 * at, Accumulate ? load<float>(sums + 2 * at) + value : value);
    }
  });
}

template <class T>
void from_sums(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  const int64_t bytes = row.length * sizeof(T);
  for (int64_t i = 0; i < count; ++i) {
    char* const out = to[i];
    const char* const sums = from[i];
    int64_t at = 0;
    for (; at < bytes / kLine * kLine; at += sizeof(Widened<T>) / 2) {
      load_sums<Widened<T>>(sums + 2 * at).narrow(out + at);
    }
    for (; at < bytes; at += sizeof(T)) store(out + at, T(load<float>(sums + 2 * at)));
  }
}

template <class T>
constexpr WideKernels kInFloat = {onto_sums<T, false>, onto_sums<T, true>, from_sums<T>};

const WideKernels* select_wide(Number number, Number wide, const Row& row) {
  const bool contiguous = row.length == 1 || (row.input_step == 2 && row.values_step == 2);
  if (wide != Number::Float || !contiguous || row.negate_input || row.negate_values) return nullptr;
  if (number == Number::Half) return &kInFloat<c10::Half>;
  return number == Number::BFloat16 ? &kInFloat<c10::BFloat16> : nullptr;
}

}  // namespace
}  // namespace pypto::core
