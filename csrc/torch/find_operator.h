#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace pypto {

template <class Function>
auto find_operator(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Function>();
}

}  // namespace pypto
