// pypto_ext.enable(): turning our kernels on and off. See Note [Switching].
#include <atomic>
#include <mutex>

#include "drop_in/operators.h"

namespace pypto::drop_in {
namespace {

using StandIn = void (*)(torch::Library&);

constexpr std::pair<Operator, StandIn> kStandIns[] = {
    {kIndexPut, stand_in_for_index_put},
    {kIndexAdd, stand_in_for_index_add},
    {kIndexCopy, stand_in_for_index_copy},
    {kIndexFill, stand_in_for_index_fill},
    {kIndexReduce, stand_in_for_index_reduce},
    {kScatter, stand_in_for_scatter},
    {kScatterAdd, stand_in_for_scatter_add},
    {kScatterReduce, stand_in_for_scatter_reduce},
    {kEmbeddingBackward, stand_in_for_embedding_backward},
    {kIndex, stand_in_for_index},
    {kIndexSelect, stand_in_for_index_select},
    {kGather, stand_in_for_gather},
};
static_assert(std::size(kStandIns) == kOperators);

// The dispatcher warns when a kernel is replaced, which here is what was asked for.
struct Silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

// A bit for each Operator, and one more for index_put on an NPU.
constexpr int kNpu = kOperators;
std::atomic<int64_t> switches = 0;

void set_drop_in(int64_t operators, bool npu) {
  static std::mutex mutex;
  static int64_t registered = 0;
  const std::lock_guard<std::mutex> lock(mutex);
  const int64_t wanted = operators | int64_t{npu && (operators >> kIndexPut & 1)} << kNpu;
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  const auto add = [&](int bit, c10::DispatchKey key, StandIn stand_in) {
    if (!((wanted & ~registered) >> bit & 1)) return;
    // Destroying the library would take its kernels out again.
    static torch::Library* libraries[kNpu + 1];
    libraries[bit] = new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
    stand_in(*libraries[bit]);
    registered |= int64_t{1} << bit;
  };
  for (const auto& [op, stand_in] : kStandIns) add(op, c10::DispatchKey::CPU, stand_in);
  add(kNpu, c10::DispatchKey::BackendSelect, stand_in_on_npu);
  switches = wanted;
}

}  // namespace

bool is_on(Operator op) { return switches.load(std::memory_order_relaxed) >> op & 1; }
bool is_on_for_npu() { return switches.load(std::memory_order_relaxed) >> kNpu & 1; }

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.def("_set_drop_in(int operators, bool npu) -> ()", set_drop_in);
}

}  // namespace pypto::drop_in
