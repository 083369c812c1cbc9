// The kernels that backend="pypto" folds two gathers into, once autograd has seen those. So they
// have no derivatives, and run only on the CPU.
#include "cpu/pairs.h"

#include <torch/library.h>

#include "cpu/memory.h"

namespace pypto {
namespace {

core::Outside outside_of(bool wraps) { return wraps ? core::Outside::Wrap : core::Outside::Refuse; }

Tensor put_ties(const Tensor& self, const Tensor& keys, const Tensor& index, bool wraps,
                const MaybeTensor& values, const Tensor& value_keys, const Tensor& values_index,
                bool values_wrap) {
  const Tensor result = cpu::new_result(self.sizes(), self.scalar_type()).copy_(self);
  cpu::add_ties_(result, {keys, index, outside_of(wraps)}, values.value_or(Tensor()),
                 {value_keys, values_index, outside_of(values_wrap)});
  return result;
}

Tensor row_dots(const Tensor& one, const Tensor& index, bool wraps, const Tensor& other,
                const Tensor& other_index, bool other_wraps, int64_t dim) {
  return cpu::row_dots({one, index, outside_of(wraps)},
                       {other, other_index, outside_of(other_wraps)}, dim);
}

template <Tensor (*Describe)(c10::ArrayRef<c10::IValue>)>
void describe(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  stack->emplace_back(Describe(arguments));
}

Tensor contiguous_self(c10::ArrayRef<c10::IValue> given) {
  return given[0].toTensor().new_empty_symint(given[0].toTensor().sym_sizes());
}

Tensor dots_of(c10::ArrayRef<c10::IValue> given) {
  auto shape = given[0].toTensor().sym_sizes().slice(0, given.back().toInt()).vec();
  shape.at(0) = given[1].toTensor().sym_size(0);
  return given[0].toTensor().new_empty_symint(shape);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  using torch::CppFunction;
  const auto add = [&](const std::string& name, const char* rest, auto kernel, CppFunction meta) {
    m.def((name + rest + " -> Tensor").c_str());
    m.impl(name.c_str(), torch::dispatch(c10::DispatchKey::CPU, kernel));
    m.impl(name.c_str(), torch::dispatch(c10::DispatchKey::Meta, std::move(meta)));
  };
  add("_put_ties",
      "(Tensor self, Tensor keys, Tensor index, bool wraps, Tensor? values, Tensor value_keys, "
      "Tensor values_index, bool values_wrap)",
      &put_ties, CppFunction::makeFromBoxedFunction<describe<contiguous_self>>());
  add("_row_dots",
      "(Tensor one, Tensor index, bool wraps, Tensor other, Tensor other_index, bool other_wraps, "
      "int dim)",
      &row_dots, CppFunction::makeFromBoxedFunction<describe<dots_of>>());
}

}  // namespace pypto
