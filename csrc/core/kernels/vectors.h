// Vectors of the width that this build has, and 16-bit floats held in them as float32.
//
// All that is compiled for several instruction sets is in unnamed namespaces: the linker must never
// give the baseline a copy that was compiled for AVX-512.
#pragma once

#if defined(__F16C__)
#include <immintrin.h>
#elif defined(__x86_64__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/numbers.h"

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

// Count float16s, a power of two. A vector has at least four lanes, and any spare ones are zero.
template <int Count>
struct Halves {
  using Floats = typename Lanes<float, (Count < 4 ? 16 : 4 * Count)>::Vector;
  using Packed = Word<2 * Count>;

#if defined(__F16C__)
  static PYPTO_INLINE Floats widen(const char* from) {
    if constexpr (Count == 16) {
      return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(from)));
    } else if constexpr (Count == 8) {
      return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from)));
    } else {
      return _mm_cvtph_ps(_mm_cvtsi64_si128(load<Packed>(from)));
    }
  }

  static PYPTO_INLINE void narrow(char* to, Floats floats) {
    if constexpr (Count == 16) {
      store(to, _mm512_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
    } else if constexpr (Count == 8) {
      store(to, _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
    } else {
      store(to, Packed(_mm_cvtsi128_si64(_mm_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT))));
    }
  }
#elif defined(__aarch64__)
  static PYPTO_INLINE Floats widen(const char* from) {
    return Floats(vcvt_f32_f16(vcreate_f16(load<Packed>(from))));
  }

  static PYPTO_INLINE void narrow(char* to, Floats floats) {
    store(to, Packed(vget_lane_u64(vreinterpret_u64_f16(vcvt_f16_f32(float32x4_t(floats))), 0)));
  }
#else
  static PYPTO_INLINE Floats widen(const char* from) {
    Floats floats = {};
    for (int i = 0; i < Count; ++i) floats[i] = load<Half>(from + 2 * i);
    return floats;
  }

  static PYPTO_INLINE void narrow(char* to, Floats floats) {
    for (int i = 0; i < Count; ++i) store(to + 2 * i, Half(floats[i]));
  }
#endif
};

// `Bytes` bytes of a 16-bit float T, as two vectors of float32 in some order of their own.
template <class T, int Bytes>
struct Pair;

template <int Bytes>
struct Pair<Half, Bytes> {
  using Part = Halves<Bytes / 4>;
  typename Part::Floats first;
  typename Part::Floats second;

  static PYPTO_INLINE Pair widen(const char* from) {
    return {Part::widen(from), Part::widen(from + Bytes / 2)};
  }

  PYPTO_INLINE void narrow(char* to) const {
    Part::narrow(to, first);
    Part::narrow(to + Bytes / 2, second);
  }
};

// A bfloat16 is the upper half of a float32, so the even and the odd elements can be widened and
// rounded where they stand, in about half the instructions that keeping them in order takes.
template <int Bytes>
struct Pair<BFloat16, Bytes> {
  using Words = typename Lanes<uint32_t, Bytes>::Vector;
  using Floats = typename Lanes<float, Bytes>::Vector;
  static constexpr uint32_t kUpper = 0xffff0000;

  Floats first;
  Floats second;

  static PYPTO_INLINE Pair widen(const char* from) {
    const auto words = load<Words>(from);
    return {Floats(words << 16), Floats(words & kUpper)};
  }

  // The low half of a result that is NaN is zero, so rounding leaves it NaN.
  PYPTO_INLINE void narrow(char* to) const {
    Words low = Words(first), high = Words(second);
    low += 0x7fff + (low >> 16 & 1);
    high += 0x7fff + (high >> 16 & 1);
    store(to, (high & kUpper) | low >> 16);
  }
};

// As Halves, for bfloat16.
template <int Count>
struct BFloats {
  using Floats = typename Lanes<float, 4 * Count>::Vector;
  using Words = typename Lanes<uint32_t, 4 * Count>::Vector;
  using Packed = typename Lanes<uint16_t, 2 * Count>::Vector;

  static PYPTO_INLINE Floats widen(const char* from) {
    return Floats(__builtin_convertvector(load<Packed>(from), Words) << 16);
  }

  static PYPTO_INLINE void narrow(char* to, Floats floats) {
    const auto words = Words(floats);
    store(to, __builtin_convertvector((words + 0x7fff + (words >> 16 & 1)) >> 16, Packed));
  }
};

// Count elements of a 16-bit float T as float32, in their own order.
template <class T, int Count>
using InOrder = std::conditional_t<std::is_same_v<T, Half>, Halves<Count>, BFloats<Count>>;

template <class Reduction, class T, int Bytes>
PYPTO_INLINE Pair<T, Bytes> step_pair(const Pair<T, Bytes>& old, const Pair<T, Bytes>& value) {
  return {Reduction::step(old.first, value.first), Reduction::step(old.second, value.second)};
}

}  // namespace
}  // namespace pypto::core
