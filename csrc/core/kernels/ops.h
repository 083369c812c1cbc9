// What happens to a few bytes of a row. Op::apply<Bytes>(to, from) takes a power of two up to a
// line.
#pragma once

#include <ATen/cpu/vec/vec.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "core/arithmetic.h"
#include "core/numbers.h"

#define PYPTO_INLINE inline __attribute__((always_inline))

namespace pypto::core {
namespace {

#if defined(__AVX512F__)
constexpr int kVector = 64;
#elif defined(__AVX2__)
constexpr int kVector = 32;
#else
constexpr int kVector = 16;
#endif

template <class T, int Bytes>
struct Lanes {
  typedef T Vector __attribute__((vector_size(Bytes)));
};

// The address may lie outside any allocation, so it is never formed as a pointer into one.
template <int Locality = 3>
PYPTO_INLINE void prefetch(const char* base, uint64_t offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset), 0,
                     Locality);
}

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

// A bfloat16 is the upper half of a float32, so the even and the odd elements can be widened and
// rounded where they stand, in about half the instructions that keeping them in order takes.
template <int Bytes>
struct BFloat16Pairs {
  using Words = typename Lanes<uint32_t, Bytes>::Vector;
  using Floats = typename Lanes<float, Bytes>::Vector;
  static constexpr uint32_t kUpper = 0xffff0000;

  // The even elements, and the odd ones.
  Floats first;
  Floats second;

  static PYPTO_INLINE BFloat16Pairs widen(const char* from) {
    Words words;
    std::memcpy(&words, from, Bytes);
    return {Floats(words << 16), Floats(words & kUpper)};
  }

  PYPTO_INLINE BFloat16Pairs operator+(const BFloat16Pairs& other) const {
    return {first + other.first, second + other.second};
  }

  // The low half of a sum that is NaN is zero, so rounding leaves it NaN.
  PYPTO_INLINE void narrow(char* to) const {
    Words low = Words(first), high = Words(second);
    low += 0x7fff + (low >> 16 & 1);
    high += 0x7fff + (high >> 16 & 1);
    const Words words = (high & kUpper) | low >> 16;
    std::memcpy(to, &words, Bytes);
  }
};

template <class T>
struct Add {
  using Element = T;
  template <int Bytes>
  static PYPTO_INLINE void apply(char* to, const char* from) {
    constexpr int kCount = Bytes / sizeof(T);
    if constexpr (std::is_arithmetic_v<T> && kCount > 1) {
      constexpr int kStep = Bytes < kVector ? Bytes : kVector;
      for (int i = 0; i < Bytes; i += kStep) {
        typename Lanes<T, kStep>::Vector a, b;
        std::memcpy(&a, to + i, kStep);
        std::memcpy(&b, from + i, kStep);
        a += b;
        std::memcpy(to + i, &a, kStep);
      }
    } else if constexpr (std::is_same_v<T, c10::BFloat16> && kCount >= 4) {
      constexpr int kStep = Bytes < kVector ? Bytes : kVector;
      using Pairs = BFloat16Pairs<kStep>;
      for (int i = 0; i < Bytes; i += kStep) {
        (Pairs::widen(to + i) + Pairs::widen(from + i)).narrow(to + i);
      }
    } else if constexpr (std::is_same_v<T, c10::Half> && kCount >= 4) {
      using Vector = at::vec::Vectorized<T>;
      constexpr int kStep = kCount < int(Vector::size()) ? kCount : int(Vector::size());
      for (int i = 0; i < Bytes; i += kStep * int(sizeof(T))) {
        (Vector::loadu(to + i, kStep) + Vector::loadu(from + i, kStep)).store(to + i, kStep);
      }
    } else {
      for (int i = 0; i < Bytes; i += sizeof(T)) {
        store(to + i, sum(load<T>(to + i), load<T>(from + i)));
      }
    }
  }
};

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
