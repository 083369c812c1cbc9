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

// An alpha of 1 changes no bit.
template <class Reduction, class Floats>
PYPTO_INLINE Floats scaled(Floats value, float alpha) {
  return std::is_same_v<Reduction, Sum> ? value * alpha : value;
}

//   sums[j] <- float(from[j]) * row.alpha
template <class T, class Reduction>
void onto_sums(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  const int64_t bytes = row.length * sizeof(T);
  const float alpha = row.alpha;
  const auto line = [=](char* sums, const char* in, int64_t at, const char* /*next_sums*/,
                        const char* next_in, int64_t next) {
    prefetch(next_in, next);
    for (int64_t end = at + kLine; at < end; at += sizeof(Widened<T>) / 2) {
      Widened<T> total = Widened<T>::widen(in + at);
      if constexpr (!std::is_same_v<Reduction, Overwrite>) {
        total = {scaled<Reduction>(total.first, alpha), scaled<Reduction>(total.second, alpha)};
        total = step_pair<Reduction>(load_sums<Widened<T>>(sums + 2 * at), total);
      }
      store(sums + 2 * at, total.first);
      store(sums + 2 * at + sizeof(total.first), total.second);
    }
  };
  take_turns(to, from, count, bytes, line, [&](char* sums, const char* in, int64_t at) {
    for (; at < bytes; at += sizeof(T)) {
      const float value = scaled<Reduction>(float(load<T>(in + at)), alpha);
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

// The next three keep the elements' order, so that a table is converted as one contiguous row.
// See Note [Private tables].
template <class T>
void widen_table(Rows<char> to, Rows<const char> from, int64_t /*count*/, const Row& row) {
  constexpr int kCount = kVector / sizeof(float);
  char* const sums = to[0];
  const char* const in = from[0];
  const int64_t length = row.length;
  int64_t j = 0;
  for (; j + kCount <= length; j += kCount)
    store(sums + 4 * j, InOrder<T, kCount>::widen(in + 2 * j));
  for (; j < length; ++j) store(sums + 4 * j, float(load<T>(in + 2 * j)));
}

template <class T>
void narrow_table(Rows<char> to, Rows<const char> from, int64_t /*count*/, const Row& row) {
  constexpr int kCount = kVector / sizeof(float);
  using Part = InOrder<T, kCount>;
  char* const out = to[0];
  const char* const sums = from[0];
  const int64_t length = row.length;
  int64_t j = 0;
  for (; j + kCount <= length; j += kCount) {
    Part::narrow(out + 2 * j, load<typename Part::Floats>(sums + 4 * j));
  }
  for (; j < length; ++j) store(out + 2 * j, T(load<float>(sums + 4 * j)));
}

template <class T, class Reduction>
void onto_table(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  const float alpha = row.alpha;
  const auto one = [=](char* sum, const char* in) __attribute__((always_inline)) {
    const float value = std::is_same_v<T, Half> ? Halves<1>::widen(in)[0] : float(load<T>(in));
    store(sum, Reduction::step(load<float>(sum), scaled<Reduction>(value, alpha)));
  };
  const int64_t length = row.length, out_step = row.input_step, in_step = row.values_step;
  if (length == 1) {
    for (int64_t i = 0; i < count; ++i) {
      prefetch(to[least(i + kAheadRows, count - 1)], 0);
      one(to[i], from[i]);
    }
    return;
  }
  using Four = InOrder<T, 4>;
  const int64_t in_fours = out_step == 4 && in_step == 2 ? length / 4 * 4 : 0;
  for (int64_t i = 0; i < count; ++i) {
    char* const sums = to[i];
    const char* const in = from[i];
    const char* const later = to[least(i + kAheadRows, count - 1)];
    prefetch(later, 0);
    prefetch(later, (length - 1) * out_step);
    int64_t j = 0;
    for (; j < in_fours; j += 4) {
      const auto old = load<typename Four::Floats>(sums + 4 * j);
      store(sums + 4 * j, Reduction::step(old, scaled<Reduction>(Four::widen(in + 2 * j), alpha)));
    }
    for (; j < length; ++j) one(sums + j * out_step, in + j * in_step);
  }
}

PreciseKernels select_precise(Loop loop, Combine combine, Number number, Number precise) {
  if (loop == Loop::GeneralPrecise) return general_precise(combine, number, precise);
  return with_precise_type(number, precise, [&]<class T>(T) -> PreciseKernels {
    if (loop == Loop::WholeTable) {
      return {.widen = widen_table<T>,
              .add = combine == Combine::Product ? onto_table<T, Product> : onto_table<T, Sum>,
              .narrow = narrow_table<T>};
    }
    return {.widen = onto_sums<T, Overwrite>,
            .add = combine == Combine::Product ? onto_sums<T, Product> : onto_sums<T, Sum>,
            .narrow = from_sums<T>};
  });
}

}  // namespace
}  // namespace pypto::core
