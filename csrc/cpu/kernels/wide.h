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
  const auto line = [](char* out, const char* in, int64_t at, const char* /*next_out*/,
                       const char* next_in, int64_t next) {
    prefetch(next_in, next);
    for (int step = 0; step < kLine; step += Vector::size() * sizeof(T)) {
      float* const sums = reinterpret_cast<float*>(out) + (at + step) / sizeof(T);
      auto [low, high] = at::vec::convert_to_float<T>(Vector::loadu(in + at + step));
      if constexpr (Accumulate) {
        low = Floats::loadu(sums) + low;
        high = Floats::loadu(sums + Floats::size()) + high;
      }
      low.store(sums);
      high.store(sums + Floats::size());
    }
  };
  const auto rest = [&](char* out, const char* in, int64_t at) {
    float* const sums = reinterpret_cast<float*>(out);
    for (int64_t j = at / sizeof(T); j < length; ++j) {
      const float value = load<T>(in + j * sizeof(T));
      sums[j] = Accumulate ? sums[j] + value : value;
    }
  };
  interleave(to, from, count, length * sizeof(T), line, rest);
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
