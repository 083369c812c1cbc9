#include "log.h"

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <atomic>
#include <mutex>

namespace pypto::sim {
namespace {

std::atomic<bool> capturing = false;
std::mutex mutex;
std::optional<std::vector<std::string>> entries;

// Returns the entries so far, as "cost name", and keeps more only if asked to.
std::vector<std::string> restart_log(bool on) {
  const std::lock_guard lock(mutex);
  std::vector<std::string> taken = entries.value_or(std::vector<std::string>());
  entries.reset();
  if (on) entries.emplace();
  return taken;
}

// On CUDA, ATen lists a mask unless it overwrites with one value that is on the CPU.
bool lists_a_mask(const std::string& name, c10::ArrayRef<c10::IValue> arguments) {
  const bool puts = name == "_index_put_impl_";
  if (!puts && name != "index") return false;
  const auto indices = arguments[1].toListRef();
  const auto masks = std::ranges::count_if(indices, [](const c10::IValue& index) {
    return index.isTensor() && index.toTensor().defined() && index.toTensor().dtype() == at::kBool;
  });
  if (!puts || masks != 1) return masks > 0;
  const at::Tensor& values = arguments[2].toTensor();
  return arguments[3].toBool() || values.numel() != 1 || !values.is_cpu();
}

}  // namespace

void note(Cost cost, const std::string& name) {
  TORCH_CHECK(cost != Cost::Wait || !capturing, name,
              " waits for the device, which is not allowed during graph capture");
  constexpr const char* kNames[] = {"launch ", "wait ", "ai_cpu "};
  const std::lock_guard lock(mutex);
  if (entries) entries->push_back(kNames[int(cost)] + name);
}

void note(const c10::FunctionSchema& schema, const torch::jit::Stack& stack) {
  const std::string name = schema.name().substr(schema.name().find("::") + 2);
  const auto is_one_of = [&](std::initializer_list<const char*> names) {
    return std::ranges::find(names, name) != names.end();
  };
  const auto arguments = torch::jit::last(stack, schema.arguments().size());
  const c10::IValue& first = arguments[0];
  const bool of_integers = first.isTensor() && !first.toTensor().is_floating_point();
  if (is_one_of({"_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique2"}) ||
      lists_a_mask(name, arguments) ||
      (name == "masked_fill_" && arguments[2].isTensor() && !arguments[2].toTensor().is_cpu())) {
    note(Cost::Wait, name);
  } else {
    const bool slow = name == "searchsorted" || (name == "sort" && of_integers);
    note(slow ? Cost::AiCpu : Cost::Launch, name);
  }
}

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.def("_sim_restart_log(bool on) -> str[]", restart_log);
  m.def("_sim_note_launch(str name) -> ()", [](std::string name) { note(Cost::Launch, name); });
  m.def("_sim_capture(bool on) -> ()", [](bool on) { capturing = on; });
  m.def("_sim_is_capturing() -> bool", [] { return capturing.load(); });
}

}  // namespace pypto::sim
