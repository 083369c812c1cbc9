// The ways to combine a place with a value. A new one is an entry in Combine, a type like Sum, and
// a line in with_reduction; the planner and every loop work from those.
#pragma once

#include <limits>

#include "core/numbers.h"

namespace pypto::core {

// A mean is a Sum that is then divided. See Note [Starts and means].
enum class Combine : uint8_t { Overwrite, Sum, Product, Max, Min, Mean };

inline constexpr const char* kCombineNames[] = {"overwrite", "sum", "prod", "amax", "amin", "mean"};
static_assert(std::size(kCombineNames) == int(Combine::Mean) + 1);

constexpr const char* name_of(Combine combine) { return kCombineNames[int(combine)]; }

struct Overwrite {
  template <class T>
  static constexpr bool kTakes = true;

  // Whether T has more than the general loop. Each type that has adds to the build's time.
  template <class T>
  static constexpr bool kTuned = !kIsComplex<T>;

  // The type whose loops serve T as well.
  template <class T>
  using Serving = Word<sizeof(T)>;

  template <class T>
  static PYPTO_INLINE T step(T /*old*/, T value) {
    return value;
  }

  // False if the positions may be reduced in parts, and the parts' results then in their order.
  static constexpr bool order_matters(Number /*number*/) { return true; }
};

struct Sum {
  template <class T>
  static constexpr bool kTakes = true;

  template <class T>
  static constexpr bool kTuned = !kIsComplex<T> && !kIsFloat8<T>;

  // Integers wrap, so their sign does not matter.
  template <class T>
  using Serving = std::conditional_t<std::is_integral_v<T>, Word<sizeof(T)>, T>;

  // step(identity, x) is x, bit for bit. Starting from +0 would lose the sign of a -0.
  template <class T>
  static T identity() {
    if constexpr (kIsComplex<T>) {
      return {identity<typename T::Part>(), identity<typename T::Part>()};
    } else if constexpr (kIsFloating<T>) {
      return T(-0.0f);
    } else {
      return T{};
    }
  }

  // T may be a vector. A small float is converted on the way in, and rounded on the way out.
  template <class T>
  static PYPTO_INLINE T step(T old, T value) {
    if constexpr (std::is_integral_v<T>) {
      return T(Serving<T>(old) + Serving<T>(value));
    } else {
      return T(old + value);
    }
  }

  template <class T>
  static PYPTO_INLINE Complex<T> step(Complex<T> old, Complex<T> value) {
    return {step(old.real, value.real), step(old.imaginary, value.imaginary)};
  }

  static PYPTO_INLINE Flag step(Flag old, Flag value) {
    // Adding false leaves the byte as it is, as adding zero does to an integer.
    const int set = uint8_t(value) != 0;
    return Flag((uint8_t(old) & (set - 1)) | set);
  }

  static constexpr bool order_matters(Number number) { return is_floating(number); }
};

struct Product {
  template <class T>
  static constexpr bool kTakes = true;

  template <class T>
  static constexpr bool kTuned = kIsCommonFloat<T>;

  template <class T>
  using Serving = T;

  template <class T>
  static T identity() {
    if constexpr (kIsComplex<T>) {
      return {typename T::Part(1), typename T::Part(0)};
    } else {
      return T(1);
    }
  }

  template <class T>
  static PYPTO_INLINE T step(T old, T value) {
    if constexpr (std::is_integral_v<T>) {
      return T(uint64_t(old) * uint64_t(value));
    } else {
      return T(old * value);
    }
  }

  static PYPTO_INLINE Flag step(Flag old, Flag value) { return value == Flag{} ? value : old; }

  template <class T>
  static PYPTO_INLINE Complex<T> step(Complex<T> old, Complex<T> value) {
    // The formula would make a NaN of 0 times infinity, and 1 would be no identity.
    const bool one = Computed<T>(old.real) == 1 && Computed<T>(old.imaginary) == 0;
    return one ? value : formula(old, value);
  }

  template <class T>
  static PYPTO_INLINE Complex<T> formula(Complex<T> old, Complex<T> value) {
    const Computed<T> a = old.real, b = old.imaginary, c = value.real, d = value.imaginary;
    // GCC 12 fuses a product with a vectorised add-and-subtract, whatever -ffp-contract says.
    const volatile Computed<T> ac = a * c, bd = b * d, ad = a * d, bc = b * c;
    return {T(ac - bd), T(ad + bc)};
  }

  static constexpr bool order_matters(Number number) { return is_floating(number); }
};

// The result is always one of the two operands, with its bits. The first NaN stays, and so does the
// first of equal values.
template <bool Greatest>
struct Extreme {
  static constexpr bool kGreatest = Greatest;

  template <class T>
  static constexpr bool kTakes = !kIsComplex<T>;

  template <class T>
  static constexpr bool kTuned =
      kIsCommonFloat<T> || std::is_same_v<T, int32_t> || std::is_same_v<T, int64_t>;

  template <class T>
  using Serving = T;

  template <class T>
  static T identity() {
    using Limits = std::numeric_limits<T>;
    if constexpr (std::is_class_v<T>) {
      return T::limit(/*negative=*/Greatest);
    } else if constexpr (std::is_floating_point_v<T>) {
      return Greatest ? -Limits::infinity() : Limits::infinity();
    } else if constexpr (std::is_integral_v<T>) {
      return Greatest ? Limits::min() : Limits::max();
    } else {
      return Flag(!Greatest);
    }
  }

  template <class T>
  static PYPTO_INLINE T step(T old, T value) {
    const auto no_better = Greatest ? value <= old : value >= old;
    return (no_better | (old != old)) ? old : value;
  }

  static PYPTO_INLINE Flag step(Flag old, Flag value) {
    return Greatest ? Sum::step(old, value) : Product::step(old, value);
  }

  static constexpr bool order_matters(Number /*number*/) { return false; }
};

using Max = Extreme<true>;
using Min = Extreme<false>;

template <class R>
inline constexpr bool kIsExtreme = std::is_same_v<R, Max> || std::is_same_v<R, Min>;

// Calls visit with the type whose step this takes.
template <class Visit>
constexpr auto with_reduction(Combine combine, Visit visit) {
  switch (combine) {
    case Combine::Overwrite: return visit(Overwrite{});
    case Combine::Product: return visit(Product{});
    case Combine::Max: return visit(Max{});
    case Combine::Min: return visit(Min{});
    default: return visit(Sum{});
  }
}

constexpr bool order_matters(Combine combine, Number number) {
  return with_reduction(combine, [&]<class R>(R) { return R::order_matters(number); });
}

}  // namespace pypto::core
