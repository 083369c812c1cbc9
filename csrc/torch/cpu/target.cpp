#include "cpu/target.h"

#include <torch/library.h>

#include "core/plan/settings.h"

namespace pypto::cpu {
namespace {

constinit core::Target tuned = core::cpu_target(1);

// For tests, between calls. It starts from the usual numbers, and returns all that now hold.
std::string set_target(std::string settings) {
  tuned = core::with_settings(core::cpu_target(1), settings);
  return core::settings_of(tuned);
}

}  // namespace

core::Target target(int64_t threads) {
  core::Target result = tuned;
  result.cores = std::min(threads, core::kMaxCores);
  return result;
}

TORCH_LIBRARY_FRAGMENT(pypto, m) { m.def("_set_cpu_target(str settings) -> str", set_target); }

}  // namespace pypto::cpu
