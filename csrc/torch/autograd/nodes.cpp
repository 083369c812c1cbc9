#include "autograd/nodes.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/real.h>
#include <ATen/ops/zeros.h>

#include "autograd/node_type.h"
#include "autograd/reductions.h"
#include "autograd/weights.h"
#include "check/bounds.h"
#include "cpu/index_put.h"
#include "private_names.h"

namespace pypto::autograd {
namespace {

// Inductor would drop a clone, and save the input that is about to change. It keeps a write, even
// one of no positions.
Tensor lasting_copy(const Tensor& tensor) {
  if (!unstable::is_being_compiled() || tensor.dim() == 0) return tensor.clone();
  const Indices none{at::empty({0}, tensor.options().dtype(at::kLong))};
  return index_put({tensor, none, at::zeros({}, tensor.options()), {{.unique = true}}});
}

// input[indices], with its history. Undefined unless that is the smaller, and the CPU's kernel
// reads it, which refuses a bad index.
Tensor old_selection(const Arguments& a) {
  bool is_plain = is_ordinary(a.self) && a.self.layout() == at::kStrided && !a.self.is_nested();
  for (size_t i = 0; i < a.indices.size(); ++i) is_plain &= is_ordinary(index_at(a.indices, i));
  if (!is_plain || !is_ordinary(a.values)) return {};
  const Selection<int64_t> selection = check_call<int64_t>(a, cpu::count_mask);
  if (c10::multiply_integers(selection.shape) >= a.self.numel()) return {};
  return index_put_backward(a.self, derivative_indices(a.indices),
                            c10::fromIntArrayRefSlow(selection.shape),
                            {.combine = core::Combine::Sum, .outside = a.options.update.outside});
}

}  // namespace

const std::type_info& node_type() { return typeid(IndexPutBackward); }

Options derivative_options(const Options& options) {
  return {.update = options.update, .accumulate_dtype = options.accumulate_dtype};
}

Indices derivative_indices(const Indices& indices) {
  Indices result = indices.copy();
  for (size_t i = 0; i < indices.size(); ++i) {
    const Tensor& index = index_at(indices, i);
    if (index.defined() && index.scalar_type() == at::kByte) result.set(i, index.to(at::kInt));
  }
  return result;
}

IndexNode::IndexNode(torch::autograd::edge_list edges, const Indices& indices,
                     const Options& options, c10::SymIntArrayRef shape)
    : Node(std::move(edges)), shape_(shape.vec()) {
  options_ = derivative_options(options);
  for (size_t i = 0; i < indices.size(); ++i) {
    indices_.emplace_back(index_at(indices, i), /*is_output=*/false);
  }
}

void IndexNode::release_variables() {
  const std::lock_guard<std::mutex> lock(mutex_);
  for (auto& index : indices_) index.reset_data();
  for (auto& operand : operands_) operand.reset_data();
}

void IndexNode::save(const Tensor& operand) {
  operands_.emplace_back(operand, /*is_output=*/false);
}

variable_list IndexNode::saved_operands() {
  const std::lock_guard<std::mutex> lock(mutex_);
  variable_list operands;
  for (const auto& saved : operands_) operands.push_back(saved.unpack());
  return operands;
}

Indices IndexNode::saved_indices() {
  const std::lock_guard<std::mutex> lock(mutex_);
  Indices indices;
  for (const auto& saved : indices_) {
    const Tensor index = saved.unpack();
    indices.push_back(index.defined() ? std::optional(index) : std::nullopt);
  }
  return derivative_indices(indices);
}

IndexPutBackward::IndexPutBackward(torch::autograd::edge_list edges, const Arguments& a,
                                   bool in_place)
    : IndexNode(std::move(edges), a.indices, a.options, a.values.sym_sizes()) {
  const bool linear = is_linear(options_.update);
  // A mean's counts have the table's rows, which a sharded tensor must keep to its own.
  const bool counts_apart = options_.update.averages() && unstable::is_python_subclass(a.self);
  if (linear && !a.options.derives() && !counts_apart) return;
  has_operands_ = true;
  const auto keep = [&](const Tensor* tensor, bool needed) {
    if (!tensor || !needed) return save({});
    save(in_place && unstable::have_one_base(*tensor, a.self) ? lasting_copy(*tensor) : *tensor);
  };
  const Tensor* const scale = a.options.values_scale;
  const bool needs_input = !linear && options_.update.include_self;
  const Tensor selection = needs_input && in_place ? old_selection(a) : Tensor();
  has_selection_ = selection.defined();
  keep(has_selection_ ? &selection : &a.self, needs_input);
  keep(&a.values, !linear || (scale && scale->requires_grad()));
  keep(a.options.values_index, true);
  keep(scale, true);
}

variable_list IndexPutBackward::apply_with_operands(const Tensor& grad, const Indices& indices) {
  const variable_list saved = saved_operands();
  const auto or_shape = [&](const Tensor& operand, c10::SymIntArrayRef shape) {
    return operand.defined() ? operand : at::zeros({}, grad.options()).expand_symint(shape);
  };
  const MaybeTensor values_index = saved[2], values_scale = saved[3];
  Options options = options_;
  options.derive(values_index, values_scale);
  // The operator would have to copy it.
  const bool passes_on = options.update.only_puts() && !options.update.overwrites();
  // The places that were left alone may hold anything.
  const Tensor self =
      has_selection_
          ? index_put({grad.detach(), indices, saved[0], {{.outside = options.update.outside}}})
          : or_shape(saved[0], grad.sym_sizes());
  // A position that only its values_index skips has put an old value there.
  const bool self_is_spare = has_selection_ && !(options.update.skips() && options.values_index);
  const auto gradients =
      operand_gradients(grad, {self, indices, or_shape(saved[1], shape_), options}, self_is_spare,
                        {task_should_compute_output(0) && !passes_on, task_should_compute_output(1),
                         task_should_compute_output(2)});
  return {passes_on && task_should_compute_output(0) ? grad : gradients[0], gradients[1],
          gradients[2]};
}

variable_list IndexPutBackward::apply(variable_list&& grads) {
  const Indices indices = saved_indices();
  const Tensor& grad = grads[0];
  const core::Update& update = options_.update;
  variable_list result(3);
  if (!grad.defined()) return result;
  if (has_operands_) return apply_with_operands(grad, indices);

  const Tensor share = update.averages() ? divided_by_counts(grad, indices, update) : grad;
  if (task_should_compute_output(0)) {
    const core::Update erase{.outside = update.outside, .unique = update.unique};
    result[0] = update.overwrites() || !update.include_self
                    ? index_put({grad, indices, at::zeros({}, grad.options()), {erase}})
                    : share.to(grad.scalar_type());
  }
  if (task_should_compute_output(1)) {
    result[1] = index_put_backward(share, indices, shape_, update).to(grad.scalar_type());
    // A masked fill can write a real value into a complex tensor.
    const torch::autograd::Edge& edge = next_edge(1);
    auto dtype = edge.function->input_metadata(edge.input_nr).options().dtype();
    if (grad.is_complex() && !c10::isComplexType(dtype.toScalarType())) {
      result[1] = at::real(result[1]);
    }
  }
  return result;
}

// Taking the gradient of values is linear, and its transpose is the put itself, into zeros.
variable_list IndexPutBackwardBackward::apply(variable_list&& grads) {
  const Indices indices = saved_indices();
  const Tensor& grad = grads[0];
  if (!grad.defined()) return {Tensor()};
  return {
      index_put({at::zeros({}, grad.options()).expand_symint(shape_), indices, grad, options_})};
}

}  // namespace pypto::autograd
