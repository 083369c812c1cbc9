// float16 and bfloat16 rows summed in float32.
#pragma once

#include <ATen/cpu/vec/functional.h>

#include "cpu/kernels/rows.h"

namespace pypto::cpu {
namespace {

using Floats = at::vec::Vectorized<float>;

template <class T, bool Accumulate>
void onto_sums(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  using Vector = at::vec::Vectorized<T>;
  const int64_t length = row.length;
  const int64_t ahead = rows_ahead(length * sizeof(T));
  for (int64_t i = 0; i < count; ++i) {
    float* const sums = reinterpret_cast<float*>(to[i]);
    const char* const in = from[i];
    const char* const next = from[least(i + ahead, count - 1)];
    int64_t j = 0;
    for (; j + Vector::size() <= length; j += Vector::size()) {
      prefetch(next, j * sizeof(T));
      auto [low, high] = at::vec::convert_to_float<T>(Vector::loadu(in + j * sizeof(T)));
      if constexpr (Accumulate) {
        low = Floats::loadu(sums + j) + low;
        high = Floats::loadu(sums + j + Floats::size()) + high;
      }
      low.store(sums + j);
      high.store(sums + j + Floats::size());
    }
    for (; j < length; ++j) {
      const float value = load<T>(in + j * sizeof(T));
      sums[j] = Accumulate ? sums[j] + value : value;
    }
  }
}

template <class T>
void from_sums(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  constexpr int64_t kStep = at::vec::Vectorized<T>::size();
  const int64_t length = row.length;
  for (int64_t i = 0; i < count; ++i) {
    char* const out = to[i];
    const float* const sums = reinterpret_cast<const float*>(from[i]);
    int64_t j = 0;
    for (; j + kStep <= length; j += kStep) {
      at::vec::convert_from_float<T>(Floats::loadu(sums + j),
                                     Floats::loadu(sums + j + Floats::size()))
          .store(out + j * sizeof(T));
    }
    for (; j < length; ++j) store(out + j * sizeof(T), T(sums[j]));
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
}  // namespace pypto::cpu
