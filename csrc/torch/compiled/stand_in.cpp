// What backend="pypto" puts in the place of PyTorch's operators, once autograd has seen those. So
// they have no derivatives, and run only on the CPU.
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include "compiled/put_in_view.h"
#include "cpu/memory.h"
#include "cpu/pairs.h"

namespace pypto {
namespace {

core::Outside outside_of(bool wraps) { return wraps ? core::Outside::Wrap : core::Outside::Refuse; }

// index_update, where either index may refuse negative entries as PyTorch's siblings do.
Tensor stand_in(const Tensor& self, const Indices& indices, const Tensor& values, Reduce reduce,
                bool include_self, const MaybeTensor& values_index, const MaybeTensor& values_scale,
                bool skip, std::optional<at::ScalarType> accumulate_dtype, bool wraps,
                bool values_wrap) {
  Options options{.update = {.outside = skip ? core::Outside::Skip : core::Outside::Wrap},
                  .accumulate_dtype = accumulate_dtype};
  set_reduction(options.update, reduce, include_self);
  options.derive(values_index, values_scale);
  const Tensor result = cpu::on_huge_pages(at::empty_like(self)).copy_(self);
  put_for_compiler_({result, indices, values, options}, wraps, values_wrap);
  return result;
}

Tensor put_matches(const Tensor& self, const Tensor& keys, const Tensor& index, bool wraps,
                   const MaybeTensor& values, const Tensor& value_keys, const Tensor& values_index,
                   bool values_wrap) {
  const Tensor result = cpu::new_result(self.sizes(), self.scalar_type()).copy_(self);
  cpu::add_matches_(result, {keys, index, outside_of(wraps)}, values.value_or(Tensor()),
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

Tensor like_self(c10::ArrayRef<c10::IValue> given) { return at::empty_like(given[0].toTensor()); }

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
  add("_stand_in",
      "(Tensor self, Tensor?[] indices, Tensor values, str? reduce=None, *, "
      "bool include_self=True, Tensor? values_index=None, Tensor? values_scale=None, "
      "bool skip_out_of_bounds=False, ScalarType? accumulate_dtype=None, bool wraps=True, "
      "bool values_wrap=True)",
      &stand_in, CppFunction::makeFromBoxedFunction<describe<like_self>>());
  add("_put_matches",
      "(Tensor self, Tensor keys, Tensor index, bool wraps, Tensor? values, Tensor value_keys, "
      "Tensor values_index, bool values_wrap)",
      &put_matches, CppFunction::makeFromBoxedFunction<describe<contiguous_self>>());
  add("_row_dots",
      "(Tensor one, Tensor index, bool wraps, Tensor other, Tensor other_index, bool other_wraps, "
      "int dim)",
      &row_dots, CppFunction::makeFromBoxedFunction<describe<dots_of>>());
}

}  // namespace pypto
