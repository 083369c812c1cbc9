#pragma once

#include "check/call.h"

namespace pypto::cpu {

// Plans and runs a checked call. Returns false, with input as it was, if an index is bad.
bool run(const Arguments& arguments, Selection<int64_t>& selection);

}  // namespace pypto::cpu
