// Element-by-element loops for the cases that are too rare to compile for each instruction set.
#include <cmath>

#include "core/kernels/kernels.h"
#include "core/reductions.h"

namespace pypto::core {
namespace {

template <class T>
T negated_if(Signs negate, T value) {
  if constexpr (std::is_same_v<T, Flag>) {
    return value;
  } else if constexpr (kIsComplex<T>) {
    return {negated_if(negate & 1, value.real), negated_if(negate & 2, value.imaginary)};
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
  } else if constexpr (kIsComplex<To>) {
    return {rounded<typename To::Part>(value.real), rounded<typename To::Part>(value.imaginary)};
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
      if constexpr (std::is_same_v<Reduction, Sum> && kIsFloat16<From> && std::is_same_v<To, float>)
        value *= float(row.alpha);
      if constexpr (!std::is_same_v<Reduction, Overwrite>) {
        value = Reduction::step(negated_if(row.negate_input, load<To>(place)), value);
      }
      store(place, negated_if(row.negate_input, value));
    }
  }
}

// Signs are left for the loop that takes the products.
template <class T>
void multiply_rows(Rows<char> to, Rows<const char> from, Rows<const char> by, int64_t count,
                   const Row& row) {
  for (int64_t i = 0; i < count; ++i) {
    const char* factor = by[i];
    for (int64_t j = 0, phase = row.factor_phase; j < row.length; ++j) {
      const T value = load<T>(from[i] + j * row.values_step);
      if constexpr (kIsComplex<T>) {
        store(to[i] + j * row.input_step, Product::formula(value, load<T>(factor)));
      } else {
        store(to[i] + j * row.input_step, Product::step(value, load<T>(factor)));
      }
      if (++phase < row.factor_span) continue;
      phase = 0;
      factor += row.factor_step;
    }
  }
}

template <class T>
T quotient(T sum, int64_t divisor) {
  if constexpr (kIsComplex<T>) {
    return {quotient(sum.real, divisor), quotient(sum.imaginary, divisor)};
  } else if constexpr (std::is_unsigned_v<T>) {
    return T(sum / uint64_t(divisor));
  } else if constexpr (std::is_integral_v<T>) {
    return T(sum / divisor - (sum % divisor < 0));
  } else {
    // The remainder is exact, and tells on which side of the nearest double the true quotient is.
    const double exact = sum, nearest = exact / divisor;
    const double rest = std::fma(-nearest, divisor, exact);
    if (std::is_same_v<T, double> || rest == 0 || !std::isfinite(rest)) return rounded<T>(nearest);
    const auto odd = (std::bit_cast<uint64_t>(nearest) - ((rest < 0) != (exact < 0))) | 1;
    return rounded<T>(std::bit_cast<double>(odd));
  }
}

template <class T>
void divide_rows(Rows<char> to, const int64_t* divisors, int64_t count, const Row& row) {
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = 0; j < row.length; ++j) {
      char* place = to[i] + j * row.input_step;
      const T mean = quotient(negated_if(row.negate_input, load<T>(place)), divisors[i]);
      store(place, negated_if(row.negate_input, mean));
    }
  }
}

}  // namespace

RowsKernel general_rows(Combine combine, Number number) {
  return with_reduction(combine, [&]<class R>(R) {
    return with_type(number, []<class T>(T) -> RowsKernel {
      if constexpr (R::template kTakes<T>) return write_rows<R, T, T>;
      return nullptr;
    });
  });
}

PreciseKernels general_precise(Combine combine, Number number, Number precise) {
  return with_type(number, [&]<class T>(T) {
    return with_type(precise, [&]<class Precise>(Precise) -> PreciseKernels {
      if constexpr (kIsFloating<T> && kIsFloating<Precise> &&
                    kIsComplex<T> == kIsComplex<Precise> && sizeof(Precise) > sizeof(T)) {
        return {.widen = write_rows<Overwrite, Precise, T>,
                .add = combine == Combine::Product ? write_rows<Product, Precise, T>
                                                   : write_rows<Sum, Precise, T>,
                .narrow = write_rows<Overwrite, T, Precise>};
      } else {
        return {};
      }
    });
  });
}

DivideKernel general_divide(Number number) {
  return with_type(number, []<class T>(T) -> DivideKernel {
    if constexpr (!std::is_same_v<T, Flag>) return divide_rows<T>;
    return nullptr;
  });
}

FactorKernel general_products(Number number) {
  return with_type(number, []<class T>(T) -> FactorKernel { return multiply_rows<T>; });
}

}  // namespace pypto::core
