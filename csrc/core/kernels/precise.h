// float16 and bfloat16 rows reduced in float32. See Note [Precise sums].
#pragma once

#include "core/kernels/rows.h"

namespace pypto::core {
namespace {

// The sums of a row's whole lines are kept in whichever order this type has them.
template <class T>
using Widened = Pair<T, kVector>;

// Moving the two vectors one by one keeps them out of the stack.
template <class Sums>
PYPTO_INLINE Sums load_sums(const char* sums) {
  using Vector = decltype(Sums::first);
  return {load<Vector>(sums), load<Vector>(sums + sizeof(Vector))};
}

//   sums[j] <- float(from[j])
template <class T, class Reduction>
void onto_sums(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  const int64_t bytes = row.length * sizeof(T);
  const auto line = [](char* sums, const char* in, int64_t at, const char* /*next_sums*/,
                       const char* next_in, int64_t next) {
    prefetch(next_in, next);
    for (int64_t end = at + kLine; at < end; at += sizeof(Widened<T>) / 2) {
      Widened<T> total = Widened<T>::widen(in + at);
      if constexpr (!std::is_same_v<Reduction, Overwrite>) {
        total = step_pair<Reduction>(load_sums<Widened<T>>(sums + 2 * at), total);
      }
      store(sums + 2 * at, total.first);
      store(sums + 2 * at + sizeof(total.first), total.second);
    }
  };
  interleave(to, from, count, bytes, line, [&](char* sums, const char* in, int64_t at) {
    for (; at < bytes; at += sizeof(T)) {
      const float value = load<T>(in + at);
      store(sums + 2 * at, Reduction::step(load<float>(sums + 2 * at), value));
    }
  });
}

//   to[j] = T(sums[j])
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

PreciseKernels select_precise(Loop loop, Combine combine, Number number, Number precise) {
  if (loop == Loop::GeneralPrecise) return general_precise(combine, number, precise);
  return with_precise_type(number, precise, [&]<class T>(T) -> PreciseKernels {
    return {.widen = onto_sums<T, Overwrite>,
            .add = combine == Combine::Product ? onto_sums<T, Product> : onto_sums<T, Sum>,
            .narrow = from_sums<T>};
  });
}

}  // namespace
}  // namespace pypto::core
