// ATen/functorch/Interpreter.h includes this library's header, which torch's wheels do not ship.
// We never serialise an interpreter, so declarations that let that header compile are enough.
#pragma once

#include <string>

namespace nlohmann {

struct json {
  json();
  template <class T>
  explicit json(const T&);
  static json parse(const std::string&);
  std::string dump() const;
  template <class T>
  T get() const;
};

}  // namespace nlohmann
