// The loop of Note [Running sums].
#pragma once

#include "core/kernels/precise.h"
#include "core/plan/thresholds.h"

namespace pypto::core {
namespace {

// `Count` contiguous elements of a 16-bit float T, as float32.
template <class T, int Count>
struct Run : InOrder<T, Count> {};

template <>
struct Run<BFloat16, 1> {
  using Floats = float;
  static PYPTO_INLINE float widen(const char* from) { return load<BFloat16>(from); }
  static PYPTO_INLINE void narrow(char* to, float number) { store(to, BFloat16(number)); }
};

template <>
struct Run<Half, 1> {
  using Floats = float;
  static PYPTO_INLINE float widen(const char* from) { return Halves<1>::widen(from)[0]; }
  static PYPTO_INLINE void narrow(char* to, float number) {
    Halves<1>::narrow(to, Halves<1>::Floats{number});
  }
};

// Each row's number, negated where the row is met for the first time. The rows, whose last
// elements are `reach` bytes on, arrive from memory meanwhile.
void number_rows(Rows<char> to, int64_t count, int64_t reach, Running& running, int32_t* numbers) {
  uint16_t* const table = running.table;
  char** const rows = running.rows;
  const int shift = 64 - running.bits;
  int32_t last = running.count;
  for (int64_t i = 0; i < count; ++i) {
    char* const row = to[i];
    prefetch(row, 0);
    if (reach > 0) prefetch(row, reach);
    uint64_t at = reinterpret_cast<uintptr_t>(row) * 0x9E3779B97F4A7C15 >> shift;
    while (table[at] && rows[table[at]] != row) at = (at + 1) & (~uint64_t{0} >> shift);
    if (table[at]) {
      numbers[i] = table[at];
    } else {
      rows[table[at] = ++last] = row;
      numbers[i] = -last;
    }
  }
  running.count = last;
}

// Takes each row in runs of `Count` elements, of which the last may overlap the one before.
// With Whole, a row is one run.
template <class T, class Reduction, int Count, bool Whole>
void add_rows(Rows<char> to, Rows<const char> from, int64_t count, const Row& row,
              const Running& running, const int32_t* numbers) {
  using Part = Run<T, Count>;
  using Floats = typename Part::Floats;
  const float alpha = row.alpha;
  const bool averages = running.update.averages();
  const int32_t old_terms = running.update.include_self;
  int32_t* const all_terms = running.terms;
  char* const all_sums = running.sums;
  const int64_t pitch = running.sums_pitch, last = Whole ? 0 : row.length - Count;
  const int64_t out_step = Count > 1 ? sizeof(T) : row.input_step;
  const int64_t in_step = Count > 1 ? sizeof(T) : row.values_step;
  for (int64_t i = 0; i < count; ++i) {
    char* const out = to[i];
    const char* const in = from[i];
    const bool is_new = numbers[i] < 0;
    const int64_t number = is_new ? -numbers[i] : numbers[i];
    char* const sums = all_sums + number * pitch;
    const float terms =
        averages ? all_terms[number] = (is_new ? old_terms : all_terms[number]) + 1 : 1;
    const auto total_at = [&](int64_t j) __attribute__((always_inline)) {
      const Floats old = is_new ? Part::widen(out + j * out_step) : load<Floats>(sums + 4 * j);
      return Reduction::step(old, scaled<Reduction>(Part::widen(in + j * in_step), alpha));
    };
    const auto keep = [&](int64_t j, Floats total) __attribute__((always_inline)) {
      store(sums + 4 * j, total);
      Part::narrow(out + j * out_step, averages ? total / terms : total);
    };
    const Floats end = total_at(last);
    for (int64_t j = 0; j < last; j += Count) keep(j, total_at(j));
    keep(last, end);
  }
}

// Rows of one element, for a sum or a product. The first terms of their places, which in a large
// table are nearly all, are put side by side and taken in vectors.
template <class T, class Reduction>
void add_elements(Rows<char> to, Rows<const char> from, int64_t count, const Row& row,
                  const Running& running, int32_t* numbers) {
  constexpr int kCount = kVector / sizeof(float);
  using Part = Run<T, kCount>;
  alignas(kLine) char places[kBlockCapacity * sizeof(T)] = {},
                                              values[kBlockCapacity * sizeof(T)] = {};
  int64_t later_to[kBlockCapacity], later_from[kBlockCapacity];
  int64_t firsts = 0, laters = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (numbers[i] < 0) [[likely]] {
      store(places + 2 * firsts, load<uint16_t>(to[i]));
      store(values + 2 * firsts++, load<uint16_t>(from[i]));
    } else {
      later_to[laters] = to.numbers[i];
      later_from[laters] = from.numbers[i];
      numbers[laters++] = numbers[i];
    }
  }
  const int64_t start = running.count - firsts + 1;
  const float alpha = row.alpha;
  for (int64_t k = 0; k < firsts; k += kCount) {
    const auto total = Reduction::step(Part::widen(places + 2 * k),
                                       scaled<Reduction>(Part::widen(values + 2 * k), alpha));
    store(running.sums + 4 * (start + k), total);
    Part::narrow(places + 2 * k, total);
  }
  char* const* const rows = running.rows + start;
  for (int64_t k = 0; k < firsts; ++k) store(rows[k], load<uint16_t>(places + 2 * k));
  add_rows<T, Reduction, 1, true>({to.base, later_to, to.scale},
                                  {from.base, later_from, from.scale}, laters, row, running,
                                  numbers);
}

template <class T, class Reduction, int Count = kVector / sizeof(float)>
void running_rows(Rows<char> to, Rows<const char> from, int64_t count, const Row& row,
                  Running& running) {
  if constexpr (Count > 1) {
    if (row.length < Count || row.input_step != sizeof(T) || row.values_step != sizeof(T)) {
      return running_rows<T, Reduction, (Count > 4 ? Count / 2 : 1)>(to, from, count, row, running);
    }
  }
  int32_t numbers[kBlockCapacity];
  number_rows(to, count, (row.length - 1) * row.input_step, running, numbers);
  if (running.sums_pitch == sizeof(float) && !running.update.averages()) {
    return add_elements<T, Reduction>(to, from, count, row, running, numbers);
  }
  const auto add = row.length == Count ? add_rows<T, Reduction, Count, true>
                                       : add_rows<T, Reduction, Count, false>;
  add(to, from, count, row, running, numbers);
}

RunningKernel select_running(Combine combine, Number number) {
  return with_precise_type(number, Number::Float, [&]<class T>(T) -> RunningKernel {
    return combine == Combine::Product ? running_rows<T, Product> : running_rows<T, Sum>;
  });
}

}  // namespace
}  // namespace pypto::core
