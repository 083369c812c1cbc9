// The C++ type behind each Number, and access to memory that may be unaligned.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Float8_e4m3fnuz.h>
#include <c10/util/Float8_e5m2.h>
#include <c10/util/Float8_e5m2fnuz.h>
#include <c10/util/Half.h>

#include <cstring>
#include <type_traits>

#include "core/kernels/kernels.h"

// Unnamed, like everything that is compiled for several instruction sets: the linker must never
// give the baseline a copy that was compiled for AVX-512.
namespace pypto::core {
namespace {

// A bool tensor's byte, which may hold any value.
enum class Flag : uint8_t {};

template <class T>
inline T load(const char* from) {
  T value;
  std::memcpy(static_cast<void*>(&value), from, sizeof(T));
  return value;
}

template <class T>
inline void store(char* to, const T& value) {
  std::memcpy(to, &value, sizeof(T));
}

template <class T>
inline T sum(T a, T b) {
  if constexpr (std::is_same_v<T, Flag>) {
    // Adding false leaves the byte as it is, as adding zero does to an integer.
    const int set = uint8_t(b) != 0;
    return Flag((uint8_t(a) & (set - 1)) | set);
  } else if constexpr (std::is_arithmetic_v<T>) {
    return T(a + b);
  } else {
    return T(float(a) + float(b));
  }
}

template <class T>
inline constexpr bool kIsFloat8 = sizeof(T) == 1 && std::is_class_v<T>;

// Calls visit(T{}).
template <class Visit>
inline auto with_type(Number number, Visit visit) {
  switch (number) {
    case Number::Bool: return visit(Flag{});
    case Number::Int8: return visit(uint8_t{});
    case Number::Int16: return visit(uint16_t{});
    case Number::Int32: return visit(uint32_t{});
    case Number::Int64: return visit(uint64_t{});
    case Number::Half: return visit(c10::Half{});
    case Number::BFloat16: return visit(c10::BFloat16{});
    case Number::Float: return visit(float{});
    case Number::Double: return visit(double{});
    case Number::E4M3: return visit(c10::Float8_e4m3fn{});
    case Number::E5M2: return visit(c10::Float8_e5m2{});
    case Number::E4M3Fnuz: return visit(c10::Float8_e4m3fnuz{});
    case Number::E5M2Fnuz: break;
  }
  return visit(c10::Float8_e5m2fnuz{});
}

// Calls visit with the unsigned integer of 1, 2, 4 or 8 bytes.
template <class Visit>
inline auto with_word(int64_t bytes, Visit visit) {
  if (bytes == 1) return visit(uint8_t{});
  if (bytes == 2) return visit(uint16_t{});
  if (bytes == 4) return visit(uint32_t{});
  return visit(uint64_t{});
}

}  // namespace
}  // namespace pypto::core
