// A Target's numbers by name, for tests.
#pragma once

#include <string>

#include "core/plan/target.h"

namespace pypto::core {

// "name value name value ...", for buffer_bytes and every threshold.
std::string settings_of(const Target& target);

// The target with some of those replaced. Refuses an unknown name, or a value below 1.
Target with_settings(Target target, const std::string& settings);

}  // namespace pypto::core
