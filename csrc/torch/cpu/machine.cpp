#include "cpu/machine.h"

#include <ATen/Version.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include "core/cpu/system.h"
#include "core/plan/settings.h"
#include "cpu/memory.h"

namespace pypto::cpu {
namespace {

class TorchRuntime final : public core::Runtime {
 public:
  void parallel(int64_t count, const std::function<void(int64_t)>& task) override {
    run_tasks(count, task);
  }

  Buffer allocate(int64_t bytes) override {
    const auto owner = std::make_shared<c10::DataPtr>(c10::GetCPUAllocator()->allocate(bytes));
    char* const data = static_cast<char*>(owner->get());
    ask_for_huge_pages(data, bytes);
    return {owner, data};
  }
};

core::Machine& usual_machine() {
  static TorchRuntime runtime;
  static core::Machine usual{.target = core::fitted_to(core::this_machines_caches()),
                             .kernels = core::choose_kernels(at::get_cpu_capability()),
                             .runtime = runtime};
  return usual;
}

// The next two are for tests, between calls. This starts from the usual numbers, whatever caches
// the machine has, and returns all that now hold.
std::string set_target(std::string settings) {
  return core::settings_of(usual_machine().target =
                               core::with_settings(core::cpu_target(1), settings));
}

// The first call turns the counting on.
std::string take_census() {
  static core::Census census;
  usual_machine().census = &census;
  return census.take();
}

std::string instruction_set() { return usual_machine().kernels.name; }

}  // namespace

void ask_for_huge_pages(void* data, int64_t bytes) {
  if (bytes >= kLargeBytes) core::ask_for_huge_pages(data, bytes);
}

core::Machine machine(int64_t threads) {
  core::Machine result = usual_machine();
  result.target.cores = std::min(threads, core::kMaxCores);
  return result;
}

const core::Machine& lone_machine() { return usual_machine(); }

const core::Thresholds& thresholds() { return usual_machine().target.thresholds; }

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.def("_instruction_set() -> str", instruction_set);
  m.def("_take_census() -> str", take_census);
  m.def("_set_cpu_target(str settings) -> str", set_target);
}

}  // namespace pypto::cpu
