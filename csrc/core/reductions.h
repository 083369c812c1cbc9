// The ways to combine a place with a value. A new one is an entry in Combine, a type like Sum, and
// a line in with_reduction; the planner and every loop work from those.
#pragma once

#include "core/numbers.h"

namespace pypto::core {

enum class Combine : uint8_t { Overwrite, Sum };

struct Overwrite {
  static constexpr const char* kName = "overwrite";

  // The type whose loops serve T as well.
  template <class T>
  using Serving = Word<sizeof(T)>;

  template <class T>
  static PYPTO_INLINE T step(T /*old*/, T value) {
    return value;
  }

  static constexpr bool order_matters(Number /*number*/) { return true; }
};

struct Sum {
  static constexpr const char* kName = "sum";

  // Integers wrap, so their sign does not matter.
  template <class T>
  using Serving = std::conditional_t<std::is_integral_v<T>, Word<sizeof(T)>, T>;

  // Where a thread's private table starts. Needed only for types whose order does not matter.
  template <class T>
  static constexpr T kIdentity{};

  // T may be a vector. A small float is converted on the way in, and rounded on the way out.
  template <class T>
  static PYPTO_INLINE T step(T old, T value) {
    if constexpr (std::is_integral_v<T>) {
      return T(Serving<T>(old) + Serving<T>(value));
    } else {
      return T(old + value);
    }
  }

  static PYPTO_INLINE Flag step(Flag old, Flag value) {
    // Adding false leaves the byte as it is, as adding zero does to an integer.
    const int set = uint8_t(value) != 0;
    return Flag((uint8_t(old) & (set - 1)) | set);
  }

  static constexpr bool order_matters(Number number) { return is_floating(number); }
};

// Calls visit with the type of that name.
template <class Visit>
constexpr auto with_reduction(Combine combine, Visit visit) {
  if (combine == Combine::Sum) return visit(Sum{});
  return visit(Overwrite{});
}

constexpr bool order_matters(Combine combine, Number number) {
  return with_reduction(combine, [&]<class R>(R) { return R::order_matters(number); });
}

constexpr const char* name_of(Combine combine) {
  return with_reduction(combine, []<class R>(R) { return R::kName; });
}

}  // namespace pypto::core
