// What generated loops are made of. Its text goes ahead of each, so a package needs no other file.
//
// Lanes<T, N> is a vector, or for one lane a T. Each function gives a lane the same bits whatever N
// is, so the forward and the backward pass agree. A bool is an int32_t of all ones or all zeros.
#ifndef PYPTO_LANES_H
#define PYPTO_LANES_H

#include <ATen/cpu/vec/vec.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <omp.h>
#if defined(__FMA__)
#include <immintrin.h>
#endif

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#define PYPTO_ALWAYS __attribute__((always_inline))
#define PYPTO_FUNCTION inline PYPTO_ALWAYS

namespace pypto_lanes {

// Inductor names the instruction set that it has chosen. The compiler may know of a wider one.
#if defined(CPU_CAPABILITY_AVX512)
constexpr int kVectorBytes = 64;
#elif defined(CPU_CAPABILITY_AVX2)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

constexpr int32_t kTrue = -1, kFalse = 0;

template <int N>
using Count = std::integral_constant<int, N>;

template <class T, int N>
struct LanesOf {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
  typedef T InMemory __attribute__((vector_size(N * sizeof(T)), aligned(1), may_alias));
};
template <class T>
struct LanesOf<T, 1> {
  using Type = T;
  typedef T InMemory __attribute__((aligned(1), may_alias));
};
template <class T, int N>
using Lanes = typename LanesOf<T, N>::Type;

template <class V>
constexpr bool kIsScalar = std::is_arithmetic_v<V>;

template <class V>
PYPTO_FUNCTION auto lane(V v, int k) {
  if constexpr (kIsScalar<V>) {
    return v;
  } else {
    return v[k];
  }
}

template <class V>
using Element = decltype(lane(V{}, 0));
template <class V>
constexpr int kCount = sizeof(V) / sizeof(Element<V>);
// Integers of the same size.
template <class V>
using Words = Lanes<std::conditional_t<sizeof(Element<V>) == 8, uint64_t, uint32_t>, kCount<V>>;
template <class V>
using Bools = Lanes<int32_t, kCount<V>>;

template <class To, class From>
PYPTO_FUNCTION To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

template <int N, class Make, int... K>
PYPTO_FUNCTION auto made(Make make, std::integer_sequence<int, K...>) {
  return Lanes<decltype(make(0)), N>{make(K)...};
}
// Lane k is make(k).
template <int N, class Make>
PYPTO_FUNCTION auto made(Make make) {
  return made<N>(make, std::make_integer_sequence<int, N>{});
}

template <int N, class T>
PYPTO_FUNCTION Lanes<T, N> splat(Count<N>, T x) {
  return x - Lanes<T, N>{};
}
template <class V>
PYPTO_FUNCTION V all(double x) {
  return splat(Count<kCount<V>>{}, Element<V>(x));
}

template <class T, class V>
PYPTO_FUNCTION Lanes<T, kCount<V>> cast(V v) {
  if constexpr (kIsScalar<V>) {
    return T(v);
  } else {
    return __builtin_convertvector(v, Lanes<T, kCount<V>>);
  }
}

template <class V>
PYPTO_FUNCTION Element<V> sum_of(V v) {
  constexpr int kHalf = kCount<V> / 2;
  if constexpr (kIsScalar<V>) {
    return v;
  } else {
    return sum_of(made<kHalf>([=](int k) PYPTO_ALWAYS { return v[k]; }) +
                  made<kHalf>([=](int k) PYPTO_ALWAYS { return v[kHalf + k]; }));
  }
}

// Calls body(Count<n>{}, first lane) for vectors that make up so many lanes of T.
template <int Size, class T, bool Unrolled, int N = kVectorBytes / sizeof(T), int First = 0,
          class Body>
PYPTO_FUNCTION void for_lanes(Body body) {
  constexpr int kEnd = First + (Size - First) / N * N;
  if constexpr (kEnd > First && Unrolled) {
#pragma GCC unroll 32
    for (int k = First; k < kEnd; k += N) body(Count<N>{}, k);
  } else if constexpr (kEnd > First) {
#pragma GCC unroll 1
    for (int k = First; k < kEnd; k += N) body(Count<N>{}, k);
  }
  if constexpr (kEnd < Size)
    for_lanes<Size, T, Unrolled, (N * sizeof(T) > 16 ? N / 2 : 1), kEnd>(body);
}

// Arithmetic. Integers wrap.

#define PYPTO_OPERATOR(name, sign)                  \
  template <class V>                                \
  PYPTO_FUNCTION V name(V a, V b) {                 \
    if constexpr (std::is_integral_v<Element<V>>) { \
      return V(Words<V>(a) sign Words<V>(b));       \
    } else {                                        \
      return a sign b;                              \
    }                                               \
  }
PYPTO_OPERATOR(add, +)
PYPTO_OPERATOR(sub, -)
PYPTO_OPERATOR(mul, *)
PYPTO_OPERATOR(div, /)
PYPTO_OPERATOR(both, &)
PYPTO_OPERATOR(either, |)

#define PYPTO_TEST(name, sign)             \
  template <class V>                       \
  PYPTO_FUNCTION Bools<V> name(V a, V b) { \
    if constexpr (kIsScalar<V>) {          \
      return -int32_t(a sign b);           \
    } else {                               \
      return cast<int32_t>(a sign b);      \
    }                                      \
  }
PYPTO_TEST(eq, ==)
PYPTO_TEST(ne, !=)
PYPTO_TEST(lt, <)
PYPTO_TEST(le, <=)

template <class V>
PYPTO_FUNCTION V opposite(V a) {
  return ~a;
}

// With no branch, which a message's signs would make unpredictable.
template <class V>
PYPTO_FUNCTION V where(Bools<V> holds, V a, V b) {
  const auto mask = Words<V>(cast<std::make_signed_t<Element<Words<V>>>>(holds));
  return same_bits<V>((same_bits<Words<V>>(a) & mask) | (same_bits<Words<V>>(b) & ~mask));
}

// The first NaN stays, and so does the first of equal values.
template <class V>
PYPTO_FUNCTION V maximum(V old, V value) {
  return where(le(value, old) | ne(old, old), old, value);
}
template <class V>
PYPTO_FUNCTION V minimum(V old, V value) {
  return where(le(old, value) | ne(old, old), old, value);
}

template <class V>
PYPTO_FUNCTION V neg(V a) {
  return std::is_integral_v<Element<V>> ? sub(V{}, a) : -a;
}

template <class V>
PYPTO_FUNCTION V abs(V a) {
  if constexpr (std::is_integral_v<Element<V>>) {
    return maximum(a, neg(a));
  } else {
    return same_bits<V>(same_bits<Words<V>>(a) << 1 >> 1);
  }
}

// The divisor is positive.
template <class V>
PYPTO_FUNCTION V remainder(V a, V b) {
  return where(lt(a % b, V{}), a % b + b, a % b);
}
template <class V>
PYPTO_FUNCTION V floor_divide(V a, V b) {
  return where(lt(a % b, V{}), a / b - 1, a / b);
}

template <class V>
PYPTO_FUNCTION V fma(V a, V b, V c) {
#if defined(__FMA__)
  if constexpr (std::is_same_v<V, Lanes<float, 8>>) return _mm256_fmadd_ps(a, b, c);
  if constexpr (std::is_same_v<V, Lanes<double, 4>>) return _mm256_fmadd_pd(a, b, c);
  if constexpr (std::is_same_v<V, Lanes<float, 4>>) return _mm_fmadd_ps(a, b, c);
#endif
#if defined(CPU_CAPABILITY_AVX512)
  if constexpr (std::is_same_v<V, Lanes<float, 16>>) return _mm512_fmadd_ps(a, b, c);
  if constexpr (std::is_same_v<V, Lanes<double, 8>>) return _mm512_fmadd_pd(a, b, c);
#endif
#if defined(__FMA__) || defined(__aarch64__)
  return made<kCount<V>>([=](int k)
                             PYPTO_ALWAYS { return std::fma(lane(a, k), lane(b, k), lane(c, k)); });
#else
  return a * b + c;
#endif
}

#define PYPTO_BY_LANE(name)                                                            \
  template <class V>                                                                   \
  PYPTO_FUNCTION V name(V a) {                                                         \
    return made<kCount<V>>([=](int k) PYPTO_ALWAYS { return std::name(lane(a, k)); }); \
  }
PYPTO_BY_LANE(sqrt)
PYPTO_BY_LANE(floor)
PYPTO_BY_LANE(ceil)
PYPTO_BY_LANE(trunc)

// By ATen's vector functions, even for one lane.
template <class V, class Function>
PYPTO_FUNCTION V by_aten(V a, V b, Function function) {
  using Vector = at::vec::Vectorized<Element<V>>;
  constexpr int kRoom = (kCount<V> + Vector::size() - 1) / Vector::size() * Vector::size();
  Element<V> first[kRoom] = {}, second[kRoom] = {};
  std::memcpy(first, &a, sizeof(V));
  std::memcpy(second, &b, sizeof(V));
  for (int k = 0; k < kRoom; k += Vector::size()) {
    function(Vector::loadu(first + k), Vector::loadu(second + k)).store(first + k);
  }
  std::memcpy(&a, first, sizeof(V));
  return a;
}

#define PYPTO_BY_ATEN(name)                                      \
  template <class V>                                             \
  PYPTO_FUNCTION V name(V a) {                                   \
    return by_aten(a, a, [](auto x, auto) { return x.name(); }); \
  }
PYPTO_BY_ATEN(expm1)
PYPTO_BY_ATEN(log)
PYPTO_BY_ATEN(log1p)
PYPTO_BY_ATEN(erf)

// If one lane of a float32 vector is 125 or more, ATen reduces the arguments of all lanes in
// another way, which changes their bits. So such a lane is computed alone.
template <class V, class Function>
PYPTO_FUNCTION V periodic(V a, Function function) {
  if constexpr (kIsScalar<V> || sizeof(Element<V>) == 8) {
    return by_aten(a, a, function);
  } else {
    const Bools<V> is_small = lt(abs(a), all<V>(125));
    V result = by_aten(where(is_small, a, V{}), a, function);
    if (__builtin_expect(sum_of(is_small) == -kCount<V>, true)) return result;
#pragma GCC unroll 1
    for (int k = 0; k < kCount<V>; ++k) {
      if (!is_small[k]) result[k] = by_aten(a[k], a[k], function);
    }
    return result;
  }
}
template <class V>
PYPTO_FUNCTION V sin(V a) {
  return periodic(a, [](auto x, auto) { return x.sin(); });
}
template <class V>
PYPTO_FUNCTION V cos(V a) {
  return periodic(a, [](auto x, auto) { return x.cos(); });
}

template <class V>
PYPTO_FUNCTION V pow(V a, V b) {
  return by_aten(a, b, [](auto x, auto y) { return x.pow(y); });
}

// In float32 the next two are written out, since a call would spill every register. With
// x = n ln 2 + r, e^x is 2^n (1 + r series).
template <class V>
struct Reduced {
  Words<V> n;
  V r, series;
};

template <class V>
PYPTO_FUNCTION Reduced<V> reduced(V x) {
  // Adding it leaves the nearest whole number in the low bits.
  const V shift = all<V>(0x1.8p23);
  const V shifted = fma(x, all<V>(1.4426950408889634), shift), n = shifted - shift;
  const V r = fma(n, all<V>(0x1.62e4p-1 - 0.6931471805599453), fma(n, all<V>(-0x1.62e4p-1), x));
  V series = all<V>(1.0 / 5040);
#pragma GCC unroll 8
  for (const double factorial : {720, 120, 24, 6, 2, 1}) {
    series = fma(series, r, all<V>(1 / factorial));
  }
  return {same_bits<Words<V>>(shifted) - same_bits<Words<V>>(shift), r, series};
}

template <class V>
PYPTO_FUNCTION V exp(V x) {
  if constexpr (sizeof(Element<V>) == 8) {
    return by_aten(x, x, [](auto a, auto) { return a.exp(); });
  } else if constexpr (kIsScalar<V>) {
    return exp(splat(Count<4>{}, x))[0];
  } else {
    const V low = all<V>(-104), high = all<V>(89);
    x = x < low ? low : x;
    const Reduced<V> e = reduced(x > high ? high : x);
    // Two factors make up 2^n, so that results near both ends are right.
    const Words<V> twice_biased = e.n + 254, half = twice_biased >> 1;
    return fma(e.series, e.r, all<V>(1)) * same_bits<V>(half << 23) *
           same_bits<V>((twice_biased - half) << 23);
  }
}

// With t = e^2|x| - 1 it is t / (t + 2), which is 1 in float32 from 10 on.
template <class V>
PYPTO_FUNCTION V tanh(V x) {
  if constexpr (sizeof(Element<V>) == 8) {
    return by_aten(x, x, [](auto a, auto) { return a.tanh(); });
  } else if constexpr (kIsScalar<V>) {
    return tanh(splat(Count<4>{}, x))[0];
  } else {
    const V size = abs(x), high = all<V>(20);
    const Reduced<V> e = reduced(size + size > high ? high : size + size);
    const V power = same_bits<V>((e.n + 127) << 23);
    const V t = fma(power * e.r, e.series, power - 1);
    const Words<V> sign = same_bits<Words<V>>(x) >> 31 << 31;
    return same_bits<V>(same_bits<Words<V>>(t / (t + 2)) | sign);
  }
}

// Memory. A 16-bit float is computed as a float.

template <int N>
PYPTO_FUNCTION Lanes<float, N> widened(const c10::BFloat16*, Lanes<uint16_t, N> bits) {
  return same_bits<Lanes<float, N>>(cast<uint32_t>(bits) << 16);
}
template <int N>
PYPTO_FUNCTION Lanes<float, N> widened(const c10::Half*, Lanes<uint16_t, N> bits) {
#if defined(__F16C__) && defined(__FMA__)
  if constexpr (N == 8) return _mm256_cvtph_ps(same_bits<__m128i>(bits));
#endif
  return made<N>([=](int k) { return float(same_bits<c10::Half>(lane(bits, k))); });
}

template <class V>
PYPTO_FUNCTION auto narrowed(const c10::BFloat16*, V v) {
  const Words<V> bits = same_bits<Words<V>>(where(ne(v, v), all<V>(NAN), v));
  return cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
template <class V>
PYPTO_FUNCTION auto narrowed(const c10::Half*, V v) {
#if defined(__F16C__) && defined(__FMA__)
  if constexpr (kCount<V> == 8) return same_bits<Lanes<uint16_t, 8>>(_mm256_cvtps_ph(v, 0));
#endif
  return made<kCount<V>>([=](int k) { return c10::Half(lane(v, k)).x; });
}

template <class T, class V>
PYPTO_FUNCTION V round(V v) {
  constexpr const T* kTag = nullptr;
  return widened<kCount<V>>(kTag, narrowed(kTag, v));
}

// How a T lies in memory.
template <class T>
using Stored = std::conditional_t<std::is_class_v<T>, uint16_t,
                                  std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>>;

template <int Step, bool ByLane = false, int N, class T>
PYPTO_FUNCTION auto load(Count<N>, const T* from) {
  using One = typename LanesOf<Stored<T>, 1>::InMemory;
  Lanes<Stored<T>, N> raw;
  if constexpr (Step == 1 && !ByLane) {
    raw = *reinterpret_cast<const typename LanesOf<Stored<T>, N>::InMemory*>(from);
  } else {
    raw = made<N>([=](int k) PYPTO_ALWAYS -> Stored<T> {
      return *reinterpret_cast<const One*>(from + k * Step);
    });
  }
  if constexpr (std::is_class_v<T>) {
    return widened<N>(from, raw);
  } else if constexpr (std::is_same_v<T, bool>) {
    // g++ converts whole vectors only to twice or half the size.
    return ne(cast<int32_t>(cast<uint16_t>(raw)), Lanes<int32_t, N>{});
  } else {
    return raw;
  }
}

template <int Step, class T, class V>
PYPTO_FUNCTION void store(T* to, V v) {
  Lanes<Stored<T>, kCount<V>> raw;
  if constexpr (std::is_class_v<T>) {
    raw = narrowed(to, v);
  } else if constexpr (std::is_same_v<T, bool>) {
    raw = cast<uint8_t>(cast<uint16_t>(v & 1));
  } else {
    raw = v;
  }
  if constexpr (Step == 1) {
    *reinterpret_cast<typename LanesOf<Stored<T>, kCount<V>>::InMemory*>(to) = raw;
  } else {
#pragma GCC unroll 16
    for (int k = 0; k < kCount<V>; ++k) reinterpret_cast<Stored<T>*>(to)[k * Step] = lane(raw, k);
  }
}

template <int Bytes>
PYPTO_FUNCTION void request(const void* row) {
#pragma GCC unroll 16
  for (int at = 0; at < Bytes; at += 64) __builtin_prefetch(static_cast<const char*>(row) + at);
}

// The sum of products, over a for_lanes<Size, T>.
template <int Size, class T>
struct Total {
  static constexpr int kWhole = kVectorBytes / sizeof(T);
  // A long row is summed in stretches of so many vectors, so that it keeps its digits.
  static constexpr int kStretch = 128;
  static constexpr bool kIsLong = Size > kStretch* kWhole;
  Lanes<T, kWhole> whole = {};
  T rest = -0.0;
  double earlier = 0;
  int vectors = 0;

  template <class V>
  PYPTO_FUNCTION void add(V a, V b) {
    if constexpr (kCount<V> == kWhole) {
      whole = fma(a, b, whole);
      if (kIsLong && ++vectors % kStretch == 0) earlier += sum_of(std::exchange(whole, V{}));
    } else {
      rest += sum_of(a * b);
    }
  }

  PYPTO_FUNCTION T get() const {
    const T last = Size < kWhole ? rest : sum_of(whole) + rest;
    return kIsLong ? T(earlier + last) : last;
  }
};

// Threads.

// The first bad index. A loop writes only tensors of its own, so it may stop anywhere.
struct Fault {
  int64_t position = -1;
  int64_t index, dim, size;

  __attribute__((noinline, cold)) void note(int64_t at, int64_t entry, int64_t in, int64_t of) {
#pragma omp critical
    if (position < 0 || at < position) *this = {at, entry, in, of};
  }

  void raise() const {
    if (position < 0) return;
    throw std::out_of_range(
        pypto::core::bad_index_message(std::to_string(index), dim, size, position));
  }
};

struct Share {
  int64_t thread;
  int64_t threads;

  int64_t first(int64_t count) const { return count * thread / threads; }
  Share next() const { return {thread + 1, threads}; }

  // A segment counts as one more position.
  int64_t first_segment(const int32_t* starts, int64_t places) const {
    const int64_t work = first(starts[places] + places);
    const auto is_before = [&](const int32_t& start) { return start + (&start - starts) < work; };
    return std::partition_point(starts, starts + places, is_before) - starts;
  }
};

// `work` is about the elements that are computed. Starting the threads takes a few microseconds.
template <class Body>
void on_threads(int64_t work, Body body) {
  if (work < 64 * 1024) return body(Share{0, 1});
  // Flushing denormals is a mode of one thread. A worker keeps the mode that it started in.
  std::fenv_t callers;
  std::fegetenv(&callers);
#pragma omp parallel
  {
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&callers);
    body(Share{omp_get_thread_num(), omp_get_num_threads()});
    std::fesetenv(&own);
  }
}

}  // namespace pypto_lanes

#endif
