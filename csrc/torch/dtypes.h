// What we make of each dtype.
#pragma once

#include <c10/core/ScalarType.h>

#include "core/update.h"

namespace pypto {

inline bool can_add(c10::ScalarType dtype) {
  switch (dtype) {
    case c10::kHalf:
    case c10::kBFloat16:
    case c10::kFloat:
    case c10::kDouble:
    case c10::kComplexHalf:
    case c10::kComplexFloat:
    case c10::kComplexDouble:
    case c10::kFloat8_e4m3fn:
    case c10::kFloat8_e5m2:
    case c10::kFloat8_e4m3fnuz:
    case c10::kFloat8_e5m2fnuz: return true;
    default: return c10::isIntegralType(dtype, /*includeBool=*/true);
  }
}

// The eleven dtypes of PyPTO's operator.
inline bool is_pypto_dtype(c10::ScalarType dtype) {
  return c10::isIntegralType(dtype, /*includeBool=*/false) || dtype == c10::kBFloat16 ||
         dtype == c10::kHalf || dtype == c10::kFloat;
}

// The wider type in which an update reduces each place, to round it once. Nothing if it works in
// input's own dtype.
inline std::optional<c10::ScalarType> precise_dtype(
    c10::ScalarType dtype, const core::Update& update,
    std::optional<c10::ScalarType> accumulate_dtype) {
  if (!update.rounds() || accumulate_dtype == dtype) return std::nullopt;
  if (accumulate_dtype) return accumulate_dtype;
  if (dtype == c10::kComplexHalf) return c10::kComplexFloat;
  if (c10::isFloatingType(dtype) && c10::elementSize(dtype) < 4) return c10::kFloat;
  return std::nullopt;
}

// A dtype with no arithmetic here, a complex one included, is an unsigned integer of its size.
inline core::Number number_of(c10::ScalarType dtype) {
  using c10::ScalarType, core::Number;
  switch (dtype) {
    case ScalarType::Bool: return Number::Bool;
    case ScalarType::Char: return Number::Int8;
    case ScalarType::Short: return Number::Int16;
    case ScalarType::Int: return Number::Int32;
    case ScalarType::Long: return Number::Int64;
    case ScalarType::Half: return Number::Half;
    case ScalarType::BFloat16: return Number::BFloat16;
    case ScalarType::Float: return Number::Float;
    case ScalarType::Double: return Number::Double;
    case ScalarType::Float8_e4m3fn:
      // Releases of PyTorch differ in what a number that is too large becomes.
      return c10::Float8_e4m3fn(1e3f).isnan() ? Number::E4M3 : Number::E4M3Saturating;
    case ScalarType::Float8_e5m2: return Number::E5M2;
    case ScalarType::Float8_e4m3fnuz: return Number::E4M3Fnuz;
    case ScalarType::Float8_e5m2fnuz: return Number::E5M2Fnuz;
    default: break;
  }
  switch (c10::elementSize(dtype)) {
    case 1: return Number::UInt8;
    case 2: return Number::UInt16;
    case 4: return Number::UInt32;
    default: return Number::UInt64;
  }
}

inline core::Number complex_number_of(c10::ScalarType dtype) {
  using core::Number;
  if (dtype == c10::kComplexHalf) return Number::ComplexHalf;
  return dtype == c10::kComplexFloat ? Number::ComplexFloat : Number::ComplexDouble;
}

}  // namespace pypto
