// The checks on a call's arguments. The meta, CPU and NPU kernels all start here.
#pragma once

#include "check/sizes.h"
#include "ops.h"

namespace pypto {

// An entry of `indices` that is not None.
struct Index {
  Tensor tensor;
  // The first dimension of input that it selects.
  int64_t dim;
  // For a mask, how many of its entries are true.
  int64_t count;

  bool is_mask() const { return tensor.scalar_type() == at::kBool; }
  int64_t dims() const { return is_mask() ? tensor.dim() : 1; }
};

// What a valid call selects.
template <class Int>
struct Selection {
  c10::SmallVector<Index, 4> indices;
  // The shape that values broadcasts to, and where the indices' common shape stands in it.
  c10::SmallVector<Int, 6> shape;
  int64_t position_dim = 0;
  int64_t position_rank = 0;
  // The dimensions of input that make up one place.
  c10::SmallVector<int64_t, 6> place_dims;
  // The call's update, with what the operands add: a mask is unique, and may be filled.
  core::Update update;

  bool is_one_mask() const { return indices.size() == 1 && indices[0].is_mask(); }
  bool fills() const { return update.source == core::Source::Fill; }

  c10::ArrayRef<Int> position_shape() const {
    return c10::ArrayRef<Int>(shape).slice(position_dim, position_rank);
  }
  // The dimension of `shape` that place_dims[i] becomes.
  int64_t shape_dim(int64_t i) const { return i < position_dim ? i : i + position_rank; }
};

using MaskCounter = int64_t (*)(const Tensor& mask);
inline int64_t count_unknown(const Tensor& /*mask*/) { return kUnknown; }
// With the device's own operators, which waits for the device.
int64_t count_on_device(const Tensor& mask);

// Checks that each tensor is dense, can be read, and is on a device that goes with input's.
template <class Int>
void check_tensors(const Arguments& arguments);

// Checks the indices alone against input's shape.
template <class Int>
Selection<Int> check_indices(c10::ArrayRef<Int> sizes, const Indices& indices, core::Update update,
                             MaskCounter count);

// Checks the whole call, except that a strict tile fits a buffer (see strict.h). `warn` allows a
// look at uint8 indices, for the warning that may explain a shape error.
template <class Int>
Selection<Int> check_call(const Arguments& arguments, MaskCounter count, bool warn = false);

// Raises where PyTorch would for an operand that shares memory with input.
void refuse_overlap(const Arguments& arguments, const Selection<int64_t>& selection);

}  // namespace pypto
