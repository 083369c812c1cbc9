// The message for a bad index. This text also goes ahead of each generated loop, so it is C++17,
// includes nothing of ours, and may be met twice in one file.
#ifndef PYPTO_BAD_INDEX_H
#define PYPTO_BAD_INDEX_H

#include <cstdint>
#include <string>

namespace pypto::core {

inline constexpr char kOutOfBounds[] = " is out of bounds for dimension ";

// PyTorch's own message. `value` is empty if the dimension has size 0, so that any index is
// outside.
inline std::string bad_index_message(const std::string& value, int64_t dim, int64_t size) {
  return "index" + (value.empty() ? "" : " " + value) + kOutOfBounds + std::to_string(dim) +
         " with size " + std::to_string(size);
}

// With its position, and the name of its argument if that is known.
inline std::string bad_index_message(const std::string& value, int64_t dim, int64_t size,
                                     int64_t position, const std::string& argument = "") {
  return bad_index_message(value, dim, size) + " (" + (argument.empty() ? "" : argument + ", ") +
         "position " + std::to_string(position) + ")";
}

// For a caller that has only the message, since Inductor's bindings drop an exception's type.
inline bool tells_of_a_bad_index(const std::string& message) {
  return message.rfind("index", 0) == 0 && message.find(kOutOfBounds) != std::string::npos;
}

}  // namespace pypto::core

#endif
