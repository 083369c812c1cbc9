// pypto_ext.enable(): putting our kernels into PyTorch's dispatcher, and taking them out again.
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

// `operators` has a bit for each Operator. Destroying a Library takes its kernels out again.
void set_drop_in(int64_t operators, bool npu) {
  static auto& libraries = *new std::array<std::unique_ptr<torch::Library>, kOperators + 1>();
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  const auto set = [](int slot, bool on, c10::DispatchKey key, StandIn stand_in) {
    std::unique_ptr<torch::Library>& library = libraries[slot];
    if (!on) library.reset();
    if (!on || library) return;
    library =
        std::make_unique<torch::Library>(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
    stand_in(*library);
  };
  for (const auto& [op, stand_in] : kStandIns)
    set(op, operators >> op & 1, c10::DispatchKey::CPU, stand_in);
  set(kOperators, npu && (operators >> kIndexPut & 1), c10::DispatchKey::BackendSelect,
      stand_in_on_npu);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.def("_set_drop_in(int operators, bool npu) -> ()", set_drop_in);
}

}  // namespace pypto::drop_in
