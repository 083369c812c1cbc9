// What happens to a few bytes of a row. Op::apply<Bytes>(to, from) takes a power of two up to a
// line.
#pragma once

#include "core/arithmetic.h"
#include "core/kernels/kernels.h"
#include "core/kernels/vectors.h"
#include "core/prefetch.h"
#include "core/reductions.h"

namespace pypto::core {
namespace {

// How far ahead narrow rows are requested. It is a constant so that it takes no register.
constexpr int64_t kAheadRows = 32;

PYPTO_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

template <class T>
struct Copy {
  using Element = T;
  template <int Bytes>
  static PYPTO_INLINE void apply(char* to, const char* from) {
    constexpr int kStep = Bytes < kVector ? Bytes : kVector;
    using Vector = typename Lanes<uint8_t, kStep>::Vector;
    for (int i = 0; i < Bytes; i += kStep) {
      Vector bytes;
      std::memcpy(&bytes, from + i, kStep);
      std::memcpy(to + i, &bytes, kStep);
    }
  }
};

template <class Reduction, class T>
struct Reduce {
  using Element = T;
  template <int Bytes>
  static PYPTO_INLINE void apply(char* to, const char* from) {
    constexpr int kCount = Bytes / sizeof(T);
    constexpr int kStep = Bytes < kVector ? Bytes : kVector;
    if constexpr (std::is_arithmetic_v<T> && kCount > 1) {
      using Vector = typename Lanes<T, kStep>::Vector;
      for (int i = 0; i < Bytes; i += kStep) {
        store(to + i, Reduction::step(load<Vector>(to + i), load<Vector>(from + i)));
      }
    } else if constexpr (std::is_same_v<T, Half> && Bytes < kVector) {
      using Part = Halves<kCount>;
      Part::narrow(to, Reduction::step(Part::widen(to), Part::widen(from)));
    } else if constexpr (std::is_class_v<T> && kCount >= 4) {
      using Floats = Pair<T, kStep>;
      for (int i = 0; i < Bytes; i += kStep) {
        step_pair<Reduction>(Floats::widen(to + i), Floats::widen(from + i)).narrow(to + i);
      }
    } else {
      for (int i = 0; i < Bytes; i += sizeof(T)) {
        store(to + i, Reduction::step(load<T>(to + i), load<T>(from + i)));
      }
    }
  }
};

// For Max and Min. Even one float goes through a vector, since a branch on it is unpredictable.
template <class Reduction, class T>
struct Pick {
  using Element = T;
  using Lane = std::conditional_t<kIsFloat16<T>, int16_t, T>;

  template <class Vector>
  static PYPTO_INLINE Vector step(Vector old, Vector value) {
    if constexpr (kIsFloat16<T>) {
      // Sign and magnitude make integers of the same order, with no conversion to float32.
      const int16_t infinity = T::limit(/*negative=*/false).bits;
      const Vector old_size = old & 0x7fff, size = value & 0x7fff;
      const Vector old_key = old < 0 ? -old_size : old_size, key = value < 0 ? -size : size;
      const Vector better = Reduction::kGreatest ? key > old_key : key < old_key;
      return ((better | (size > infinity)) & (old_size <= infinity)) ? value : old;
    } else {
      return Reduction::step(old, value);
    }
  }

  template <int Bytes>
  static PYPTO_INLINE void apply(char* to, const char* from) {
    if constexpr (std::is_integral_v<T> && Bytes == sizeof(T)) {
      store(to, step(load<T>(to), load<T>(from)));
    } else if constexpr (Bytes < 16) {
      using Words = typename Lanes<Word<Bytes>, 16>::Vector;
      using Vector = typename Lanes<Lane, 16>::Vector;
      const Words old = {load<Word<Bytes>>(to)}, value = {load<Word<Bytes>>(from)};
      store(to, Word<Bytes>(Words(step(Vector(old), Vector(value)))[0]));
    } else {
      using Vector = typename Lanes<Lane, (Bytes < kVector ? Bytes : kVector)>::Vector;
      for (int i = 0; i < Bytes; i += sizeof(Vector)) {
        store(to + i, step(load<Vector>(to + i), load<Vector>(from + i)));
      }
    }
  }
};

template <class R, class T>
using OpFor = std::conditional_t<std::is_same_v<R, Overwrite>, Copy<T>,
                                 std::conditional_t<kIsExtreme<R>, Pick<R, T>, Reduce<R, T>>>;

// Applies Op to `bytes` bytes, fewer than 2 * Piece. The width is the same for every row of a
// call, so the branches are predicted.
template <class Op, int Piece = kLine / 2>
PYPTO_INLINE void apply_short(char* to, const char* from, int64_t bytes) {
  if constexpr (Piece >= sizeof(typename Op::Element)) {
    if (bytes & Piece) {
      Op::template apply<Piece>(to, from);
      to += Piece;
      from += Piece;
    }
    apply_short<Op, Piece / 2>(to, from, bytes);
  }
}

// A row whose width is fixed at compile time.
template <class Op, int Bytes>
struct Fixed {
  static constexpr int kBytes = Bytes;
  static constexpr bool kCopies = std::is_same_v<Op, Copy<typename Op::Element>>;
  static PYPTO_INLINE void write(char* to, const char* from, int64_t /*bytes*/ = Bytes) {
    apply_short<Op>(to, from, Bytes);
  }
};

// Writes one aligned line without reading it first or keeping it in the cache.
PYPTO_INLINE void stream_line(char* to, const char* from) {
#if defined(__AVX512F__)
  _mm512_stream_si512(reinterpret_cast<__m512i*>(to), _mm512_loadu_si512(from));
#elif defined(__AVX2__)
  for (int i = 0; i < kLine; i += 32) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + i),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + i)));
  }
#elif defined(__x86_64__)
  for (int i = 0; i < kLine; i += 16) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + i),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i)));
  }
#else
  // Arm cores notice runs of whole lines and stop allocating them by themselves.
  Copy<uint8_t>::apply<kLine>(to, from);
#endif
}

PYPTO_INLINE void finish_streaming() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

}  // namespace
}  // namespace pypto::core
