// Contiguous rows of common floats, reduced in registers. Each loop is a SegmentKernel.
//
//   for each chunk of up to kRegisters vectors of the row, and for each segment:
//     totals = input[place]
//     for each of its entries: request a later row, and totals <- round(values[row] * factors)
//     input[place] = totals
//
// A chunk's last vector ends where the chunk does, and so may overlap the one before. Both then
// compute the same bits for those lanes, so that no width needs a mask or a second loop.
#pragma once

#include "core/kernels/rows.h"

namespace pypto::core {
namespace {

// The most vectors in a chunk. One of 16-bit floats takes two registers, and a chunk is fastest
// when its size is near kChunkBytes.
template <class T>
constexpr int kRegisters = !kIsFloat16<T> ? 8
                           : kVector < 64 ? 6
                                          : 4;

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

// 16-bit floats, held as float32.
template <class T, int Bytes>
  requires kIsFloat16<T>
struct Register<T, Bytes> {
  using Packed = Register<uint16_t, Bytes>;
  using Wide = Pair<T, sizeof(typename Packed::Vector)>;

  struct Vector : Wide {
    PYPTO_INLINE Vector operator+(const Vector& other) const {
      return {{this->first + other.first, this->second + other.second}};
    }
    PYPTO_INLINE Vector times(float number) const {
      return {{this->first * number, this->second * number}};
    }
    PYPTO_INLINE Vector over(float number) const {
      return {{this->first / number, this->second / number}};
    }
    // A product with a factor is rounded to T before it is used.
    PYPTO_INLINE void operator*=(T factor) { *this = widened(narrowed(times(factor))); }
    PYPTO_INLINE void operator*=(const Vector& factors) {
      *this = widened(narrowed({{this->first * factors.first, this->second * factors.second}}));
    }
  };

  static PYPTO_INLINE Vector widened(typename Packed::Vector packed) {
    return {Wide::widen(reinterpret_cast<const char*>(&packed))};
  }
  static PYPTO_INLINE typename Packed::Vector narrowed(const Vector& vector) {
    typename Packed::Vector packed;
    vector.narrow(reinterpret_cast<char*>(&packed));
    return packed;
  }

  static PYPTO_INLINE Vector read(const char* from) {
    if constexpr (Bytes >= 16) return {Wide::widen(from)};
    return widened(Packed::read(from));
  }
  static PYPTO_INLINE void write(char* to, const Vector& vector) {
    if constexpr (Bytes >= 16) return vector.narrow(to);
    Packed::write(to, narrowed(vector));
  }
};

// What a chunk requests from memory: the row that is `entries` further on, at its own columns plus
// `bytes`.
struct Ahead {
  int64_t entries;
  int64_t bytes;
};

// Some entries that end where a segment does, and some columns.
struct Chunk {
  Range entries;
  int64_t first;
  int64_t bytes;
  // Only 16-bit floats take turns.
  std::optional<Ahead> in_turns = std::nullopt;
};

template <class R, class T, Loop How, int Bytes, int Count, bool Singly = false>
void reduce_chunk(const SegmentRows& call, const Chunk& chunk) {
  if constexpr (!Singly && !kIsFloat16<T> && std::is_same_v<R, Sum> && Bytes * Count <= kLine / 2) {
    if (call.singly) return reduce_chunk<R, T, How, Bytes, Count, true>(call, chunk);
  }
  using Part = Register<T, Bytes>;
  const int32_t* const places = call.places;
  const auto reader = [](const int32_t* list) {
    return [list](int64_t i) -> int64_t { return kIsFloat16<T> && !list ? i : list[i]; };
  };
  const auto rows = reader(call.rows), order = reader(call.order);
  [[maybe_unused]] const float alpha = call.update.alpha;
  [[maybe_unused]] const bool averages = call.update.averages();
  const int64_t first = chunk.first;
  char* const input = call.input + first;
  const char* const values = call.values + first;
  const char* const factors = call.factors + (How == Loop::MultipliedSegments ? first : 0);
  const int64_t input_pitch = call.input_pitch, values_pitch = call.values_pitch;
  const int64_t factors_pitch = call.factors_pitch, count = chunk.entries.end;
  const int64_t last = Count == 1 ? 0 : chunk.bytes - Bytes;
  const auto offset = [=](int k) { return k + 1 < Count ? k * Bytes : last; };
  constexpr int64_t kAhead = Bytes * Count <= kLine ? kListPadding : kListPadding / 2;
  const bool in_turns = kIsFloat16<T> && chunk.in_turns;
  const Ahead ahead = in_turns ? *chunk.in_turns : Ahead{.entries = kAhead, .bytes = 0};
  // Narrow rows are limited by their instructions, so a row gets one request for each line.
  const auto request = [=](const char* base, int64_t at) __attribute__((always_inline)) {
    if constexpr (Singly) return;
    at += ahead.bytes;
    for (int line = kLine; line < Bytes * Count; line += kLine) {
      prefetch_into_l1(base, at + line - kLine);
    }
    prefetch_into_l1(base, Bytes * Count <= kLine ? at : at + last + Bytes - 1);
  };
  for (int64_t i = chunk.entries.begin; i < count;) {
    const int32_t place = places[i];
    if (place < 0) {
      ++i;
      continue;
    }
    char* const out = input + place * input_pitch;
    // The processor foresees places that rise with few gaps.
    if (in_turns || uint32_t(places[i + kAhead]) - place > kAhead)
      request(input, places[i + ahead.entries] * input_pitch);
    typename Part::Vector totals[Count];
#pragma GCC unroll 8
    for (int k = 0; k < Count; ++k) totals[k] = Part::read(out + offset(k));
    [[maybe_unused]] const int64_t start = i;
    do {
      const char* const in = values + rows(i) * values_pitch;
      request(values, rows(i + ahead.entries) * values_pitch);
      [[maybe_unused]] const char* by = nullptr;
      [[maybe_unused]] T factor{};
      if constexpr (How == Loop::WeightedSegments) {
        factor = load<T>(factors + i * sizeof(T));
      } else if constexpr (How == Loop::MultipliedSegments) {
        by = factors + order(i) * factors_pitch;
        request(factors, order(i + ahead.entries) * factors_pitch);
      }
#pragma GCC unroll 8
      for (int k = 0; k < Count; ++k) {
        auto term = Part::read(in + offset(k));
        if constexpr (How == Loop::WeightedSegments) term *= factor;
        if constexpr (How == Loop::MultipliedSegments) term *= Part::read(by + offset(k));
        if constexpr (How == Loop::Segments && kIsFloat16<T>) {
          if (alpha != 1) term = term.times(alpha);
        }
        totals[k] = R::step(totals[k], term);
      }
    } while (++i < count && !Singly && places[i] == place);
#pragma GCC unroll 8
    for (int k = 0; k < Count; ++k) {
      if constexpr (kIsFloat16<T>) {
        if (averages) totals[k] = totals[k].over(i - start + call.update.include_self);
      }
      Part::write(out + offset(k), totals[k]);
    }
  }
}

// A row that is shorter than a vector takes one or two smaller ones.
template <class R, class T, Loop How, int Bytes = kVector / 2>
void reduce_short(const SegmentRows& call) {
  const Chunk all{.entries = {0, call.count}, .first = 0, .bytes = call.bytes};
  if (call.bytes == Bytes) return reduce_chunk<R, T, How, Bytes, 1>(call, all);
  if constexpr (Bytes > sizeof(T)) {
    if (call.bytes > Bytes) return reduce_chunk<R, T, How, Bytes, 2>(call, all);
    reduce_short<R, T, How, Bytes / 2>(call);
  }
}

template <class R, class T, Loop How>
void reduce_segments(const SegmentRows& call) {
  if (call.bytes < kVector) return reduce_short<R, T, How>(call);
  constexpr auto kChunks = []<int... Counts>(std::integer_sequence<int, Counts...>) {
    return std::array{reduce_chunk<R, T, How, kVector, Counts + 1>...};
  }(std::make_integer_sequence<int, kRegisters<T>>{});
  constexpr int64_t kMost = kRegisters<T>;
  const int64_t all_vectors = (call.bytes + kVector - 1) / kVector;
  // Long rows are taken a few at a time, as in take_turns, since memory is quickest read in
  // streams.
  const bool takes_turns = kIsFloat16<T> && call.bytes > 2 * kChunkBytes;
  for (Range group{0, 0}; (group.begin = group.end) < call.count;) {
    group.end = takes_turns ? least(group.begin + kRowsInTurn, call.count) : call.count;
    while (group.end < call.count && call.places[group.end] == call.places[group.end - 1]) {
      ++group.end;
    }
    for (int64_t first = 0, vectors = all_vectors; vectors > 0;) {
      // Chunks are even, so that the last has a whole vector.
      const int64_t own = vectors / ((vectors + kMost - 1) / kMost);
      Chunk chunk{
          .entries = group, .first = first, .bytes = least(own * kVector, call.bytes - first)};
      vectors -= own;
      if (takes_turns && group.size() <= kListPadding) {
        chunk.in_turns = vectors > 0 ? Ahead{.entries = 0, .bytes = chunk.bytes}
                                     : Ahead{.entries = group.size(), .bytes = -first};
      }
      kChunks[own - 1](call, chunk);
      first += own * kVector;
    }
  }
}

SegmentKernel select_segments(Loop loop, Combine combine, Number number) {
  return with_segment_type(loop, combine, number, []<class R, class T, int How>(R, T, Width<How>) {
    return SegmentKernel(reduce_segments<R, T, Loop(How)>);
  });
}

}  // namespace
}  // namespace pypto::core
