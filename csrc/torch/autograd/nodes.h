// The backward nodes. They are written by hand, as PyTorch's own are, because autograd::Function
// supports neither forward mode nor torch.func.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "ops.h"

namespace pypto::autograd {

using torch::autograd::variable_list;

// Derivatives have shapes of their own, so only the options that affect the result carry over.
Options derivative_options(const Options& options);

// The same indices in a form that is never taken for a uint8 mask.
Indices derivative_indices(const Indices& indices);

class IndexNode : public torch::autograd::Node {
 public:
  // `shape` is that of the operand whose gradient has to be shaped.
  IndexNode(torch::autograd::edge_list edges, const Indices& indices, const Options& options,
            c10::SymIntArrayRef shape);
  void release_variables() override;

 protected:
  Indices saved_indices();
  // An operand may be undefined.
  void save(const Tensor& operand);
  variable_list saved_operands();

  Options options_;
  const std::vector<c10::SymInt> shape_;

 private:
  std::vector<torch::autograd::SavedVariable> indices_;
  std::vector<torch::autograd::SavedVariable> operands_;
};

// Edges: input, values and values_scale.
struct IndexPutBackward final : IndexNode {
  // With `in_place`, what it needs of the operands is copied.
  IndexPutBackward(torch::autograd::edge_list edges, const Arguments& arguments, bool in_place);
  std::string name() const override { return "PyptoIndexPutBackward"; }
  variable_list apply(variable_list&& grads) override;

 private:
  variable_list apply_with_operands(const Tensor& grad, const Indices& indices);

  bool has_operands_ = false;
  // Of input, only the selected places were kept.
  bool has_selection_ = false;
};

// Edge: the gradient that _index_put_backward was given.
struct IndexPutBackwardBackward final : IndexNode {
  using IndexNode::IndexNode;
  std::string name() const override { return "PyptoIndexPutBackwardBackward"; }
  variable_list apply(variable_list&& grads) override;
};

// Newer releases of PyTorch hold nodes by intrusive_ptr, older ones by shared_ptr.
template <class T, class Pointer = decltype(torch::autograd::Edge::function), class... Args>
Pointer make_node(Args&&... args) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
    return Pointer(new T(std::forward<Args>(args)...), [](auto* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<T>(std::forward<Args>(args)...);
  }
}

}  // namespace pypto::autograd
