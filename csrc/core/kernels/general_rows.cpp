// Element-by-element loops for the cases that are too rare to compile for each instruction set.
#include <cmath>

#include "core/kernels/kernels.h"
#include "core/reductions.h"

namespace pypto::core {
namespace {

template <class T>
T negated_if(bool negate, T value) {
  if constexpr (std::is_same_v<T, Flag>) {
    return value;
  } else if constexpr (kIsFloat8<T>) {
    return negate ? T(-float(value)) : value;
  } else if constexpr (std::is_class_v<T>) {
    value.bits ^= negate ? 0x8000 : 0;
    return value;
  } else if constexpr (std::is_integral_v<T>) {
    return negate ? T(-Word<sizeof(T)>(value)) : value;
  } else {
    return negate ? -value : value;
  }
}

// Narrow types are made from a float. Rounding to odd on the way there leaves the second rounding
// with the result that a single one would give.
float round_to_odd(double exact) {
  const float nearest = float(exact);
  if (double(nearest) == exact || std::isnan(exact)) return nearest;
  auto bits = load<uint32_t>(reinterpret_cast<const char*>(&nearest));
  bits = (bits - (std::abs(double(nearest)) > std::abs(exact))) | 1;
  return load<float>(reinterpret_cast<const char*>(&bits));
}

template <class To, class From>
To rounded(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (!std::is_same_v<From, double>) {
    return To(float(value));
  } else if constexpr (std::is_same_v<To, float>) {
    return float(value);
  } else {
    return To(round_to_odd(value));
  }
}

template <class Reduction, class To, class From>
void write_rows(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = 0; j < row.length; ++j) {
      char* place = to[i] + j * row.input_step;
      To value =
          rounded<To>(negated_if(row.negate_values, load<From>(from[i] + j * row.values_step)));
      if constexpr (!std::is_same_v<Reduction, Overwrite>) {
        value = Reduction::step(negated_if(row.negate_input, load<To>(place)), value);
      }
      store(place, negated_if(row.negate_input, value));
    }
  }
}

}  // namespace

RowsKernel general_rows(Combine combine, Number number) {
  return with_reduction(combine, [&]<class R>(R) {
    return with_type(number, []<class T>(T) -> RowsKernel { return write_rows<R, T, T>; });
  });
}

PreciseKernels general_precise(Number number, Number precise) {
  return with_type(number, [&]<class T>(T) {
    return with_type(precise, []<class Precise>(Precise) -> PreciseKernels {
      if constexpr (kIsFloating<T> && kIsFloating<Precise> && sizeof(Precise) > sizeof(T)) {
        return {.widen = write_rows<Overwrite, Precise, T>,
                .add = write_rows<Sum, Precise, T>,
                .narrow = write_rows<Overwrite, T, Precise>};
      } else {
        return {};
      }
    });
  });
}

}  // namespace pypto::core
