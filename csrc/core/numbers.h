// The types of element and of index, the C++ type behind each, and access to memory that may be
// unaligned.
#pragma once

#include <array>
#include <cstring>
#include <stdexcept>

#include "core/floats.h"

namespace pypto::core {

enum class Number : uint8_t {
  Bool,
  Int8,
  UInt8,
  Int16,
  UInt16,
  Int32,
  UInt32,
  Int64,
  UInt64,
  Half,
  BFloat16,
  Float,
  Double,
  E4M3,
  E4M3Saturating,
  E5M2,
  E4M3Fnuz,
  E5M2Fnuz,
  // Only where numbers are multiplied. Every other update takes a complex number as two real ones.
  ComplexHalf,
  ComplexFloat,
  ComplexDouble,
};
inline constexpr int kNumbers = int(Number::ComplexDouble) + 1;

// A bool tensor's byte, which may hold any value.
enum class Flag : uint8_t {};

template <class T>
struct Complex {
  using Part = T;
  T real;
  T imaginary;
};

template <class T>
inline constexpr bool kIsComplex = requires { typename T::Part; };

template <class T>
inline constexpr bool kIsFloating = std::is_floating_point_v<T> || std::is_class_v<T>;

template <class T>
inline constexpr bool kIsFloat8 = sizeof(T) == 1 && std::is_class_v<T>;

template <class T>
inline constexpr bool kIsFloat16 = sizeof(T) == 2 && std::is_class_v<T>;

// The floating types that programs compute in.
template <class T>
inline constexpr bool kIsCommonFloat = std::is_floating_point_v<T> || kIsFloat16<T>;

// The type in which a real floating T is computed.
template <class T>
using Computed = std::conditional_t<std::is_same_v<T, double>, double, float>;

// The unsigned integer of 1, 2, 4 or 8 bytes.
template <int Bytes>
using Word = std::conditional_t<Bytes <= 2, std::conditional_t<Bytes == 1, uint8_t, uint16_t>,
                                std::conditional_t<Bytes == 4, uint32_t, uint64_t>>;

// Each of these calls visit(T{}).
template <class Visit>
constexpr auto with_word(int64_t bytes, Visit visit) {
  if (bytes == 1) return visit(uint8_t{});
  if (bytes == 2) return visit(uint16_t{});
  if (bytes == 4) return visit(uint32_t{});
  if (bytes > 8) throw std::logic_error("pypto_ext has no word of that size");
  return visit(uint64_t{});
}

template <class Visit>
constexpr auto with_integer(Number number, Visit visit) {
  switch (number) {
    case Number::Int8: return visit(int8_t{});
    case Number::UInt8: return visit(uint8_t{});
    case Number::Int16: return visit(int16_t{});
    case Number::UInt16: return visit(uint16_t{});
    case Number::Int32: return visit(int32_t{});
    case Number::UInt32: return visit(uint32_t{});
    case Number::Int64: return visit(int64_t{});
    default: return visit(uint64_t{});
  }
}

template <class Visit>
constexpr auto with_type(Number number, Visit visit) {
  switch (number) {
    case Number::Bool: return visit(Flag{});
    case Number::Half: return visit(Half{});
    case Number::BFloat16: return visit(BFloat16{});
    case Number::Float: return visit(float{});
    case Number::Double: return visit(double{});
    case Number::E4M3: return visit(E4M3{});
    case Number::E4M3Saturating: return visit(E4M3Saturating{});
    case Number::E5M2: return visit(E5M2{});
    case Number::E4M3Fnuz: return visit(E4M3Fnuz{});
    case Number::E5M2Fnuz: return visit(E5M2Fnuz{});
    case Number::ComplexHalf: return visit(Complex<Half>{});
    case Number::ComplexFloat: return visit(Complex<float>{});
    case Number::ComplexDouble: return visit(Complex<double>{});
    default: return with_integer(number, visit);
  }
}

inline constexpr auto kSizes = [] {
  std::array<uint8_t, kNumbers> sizes{};
  for (int i = 0; i < kNumbers; ++i) {
    sizes[i] = with_type(Number(i), [](auto zero) { return uint8_t{sizeof(zero)}; });
  }
  return sizes;
}();

template <class T>
inline constexpr Number kNumberOf = [] {
  int i = 0;
  while (!with_type(Number(i), []<class Other>(Other) { return std::is_same_v<Other, T>; })) ++i;
  return Number(i);
}();

constexpr int64_t size_of(Number number) { return kSizes[int(number)]; }

constexpr bool is_floating(Number number) {
  return with_type(number, []<class T>(T) { return kIsFloating<T>; });
}

template <class T>
PYPTO_INLINE T load(const char* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
PYPTO_INLINE void store(char* to, const T& value) {
  std::memcpy(to, &value, sizeof(T));
}

}  // namespace pypto::core
