// Contiguous rows of plain floats, reduced in registers. Each loop is a SegmentKernel.
//
//   for each chunk of up to kRegisters vectors of the row, and for each segment:
//     totals = input[place]
//     for each of its entries: request a later row, and totals <- round(values[row] * factors)
//     input[place] = totals
//
// A chunk's last vector ends where the chunk does, and so may overlap the one before. Both then
// compute the same bits for those lanes, so that no width needs a mask or a second loop.
#pragma once

#include "core/kernels/ops.h"

namespace pypto::core {
namespace {

constexpr int kRegisters = 8;

// A vector has at least 16 bytes, so that no comparison becomes a branch.
template <class T, int Bytes>
struct Register {
  using Vector = typename Lanes<T, (Bytes < 16 ? 16 : Bytes)>::Vector;
  using Words = typename Lanes<Word<Bytes>, 16>::Vector;

  static PYPTO_INLINE Vector read(const char* from) {
    if constexpr (Bytes < 16) {
      return Vector(Words{load<Word<Bytes>>(from)});
    } else {
      return load<Vector>(from);
    }
  }

  static PYPTO_INLINE void write(char* to, Vector vector) {
    if constexpr (Bytes < 16) {
      store(to, Word<Bytes>(Words(vector)[0]));
    } else {
      store(to, vector);
    }
  }
};

template <class R, class T, Loop How, int Bytes, int Count, bool Singly = false>
void reduce_chunk(const SegmentRows& call, int64_t first, int64_t bytes) {
  if constexpr (!Singly && std::is_same_v<R, Sum> && Bytes * Count <= kLine / 2) {
    if (call.singly) return reduce_chunk<R, T, How, Bytes, Count, true>(call, first, bytes);
  }
  using Part = Register<T, Bytes>;
  const int32_t *const places = call.places, *const rows = call.rows, *const order = call.order;
  char* const input = call.input + first;
  const char* const values = call.values + first;
  const char* const factors = call.factors + (How == Loop::MultipliedSegments ? first : 0);
  const int64_t input_pitch = call.input_pitch, values_pitch = call.values_pitch;
  const int64_t factors_pitch = call.factors_pitch, count = call.count;
  const int64_t last = Count == 1 ? 0 : bytes - Bytes;
  const auto offset = [=](int k) { return k + 1 < Count ? k * Bytes : last; };
  constexpr int64_t kAhead = Bytes * Count <= kLine ? kListPadding : kListPadding / 2;
  // Narrow rows are limited by their instructions, so a row gets one request for each line.
  const auto request = [=](const char* base, int64_t at) __attribute__((always_inline)) {
    if constexpr (Singly) return;
    for (int line = kLine; line < Bytes * Count; line += kLine) {
      prefetch_into_l1(base, at + line - kLine);
    }
    prefetch_into_l1(base, Bytes * Count <= kLine ? at : at + last + Bytes - 1);
  };
  for (int64_t i = 0; i < count;) {
    const int32_t place = places[i];
    if (place < 0) {
      ++i;
      continue;
    }
    char* const out = input + place * input_pitch;
    // The processor foresees places that rise with few gaps.
    if (uint32_t(places[i + kAhead]) - place > kAhead)
      request(input, places[i + kAhead] * input_pitch);
    typename Part::Vector totals[Count];
#pragma GCC unroll 8
    for (int k = 0; k < Count; ++k) totals[k] = Part::read(out + offset(k));
    do {
      const char* const in = values + rows[i] * values_pitch;
      request(values, rows[i + kAhead] * values_pitch);
      const char* const by = How == Loop::Segments ? nullptr : factors + order[i] * factors_pitch;
      T factor = 1;
      if constexpr (How == Loop::WeightedSegments) {
        factor = load<T>(by);
      } else if constexpr (How == Loop::MultipliedSegments) {
        request(factors, order[i + kAhead] * factors_pitch);
      }
#pragma GCC unroll 8
      for (int k = 0; k < Count; ++k) {
        auto term = Part::read(in + offset(k));
        if constexpr (How == Loop::WeightedSegments) term *= factor;
        if constexpr (How == Loop::MultipliedSegments) term *= Part::read(by + offset(k));
        totals[k] = R::step(totals[k], term);
      }
    } while (++i < count && !Singly && places[i] == place);
#pragma GCC unroll 8
    for (int k = 0; k < Count; ++k) Part::write(out + offset(k), totals[k]);
  }
}

// A row that is shorter than a vector takes one or two smaller ones.
template <class R, class T, Loop How, int Bytes = kVector / 2>
void reduce_short(const SegmentRows& call) {
  if (call.bytes == Bytes) return reduce_chunk<R, T, How, Bytes, 1>(call, 0, Bytes);
  if constexpr (Bytes > sizeof(T)) {
    if (call.bytes > Bytes) return reduce_chunk<R, T, How, Bytes, 2>(call, 0, call.bytes);
    reduce_short<R, T, How, Bytes / 2>(call);
  }
}

template <class R, class T, Loop How>
void reduce_segments(const SegmentRows& call) {
  if (call.bytes < kVector) return reduce_short<R, T, How>(call);
  constexpr auto kChunks = []<int... Counts>(std::integer_sequence<int, Counts...>) {
    return std::array{reduce_chunk<R, T, How, kVector, Counts + 1>...};
  }(std::make_integer_sequence<int, kRegisters>{});
  // Chunks are even, so that the last has a whole vector.
  int64_t vectors = (call.bytes + kVector - 1) / kVector;
  for (int64_t first = 0; vectors > 0;) {
    const int64_t own = vectors / ((vectors + kRegisters - 1) / kRegisters);
    kChunks[own - 1](call, first, least(own * kVector, call.bytes - first));
    first += own * kVector;
    vectors -= own;
  }
}

SegmentKernel select_segments(Loop loop, Combine combine, Number number) {
  return with_segment_type(loop, combine, number, []<class R, class T, int How>(R, T, Width<How>) {
    return SegmentKernel(reduce_segments<R, T, Loop(How)>);
  });
}

}  // namespace
}  // namespace pypto::core
