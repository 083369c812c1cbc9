// The checks on a call's arguments. The meta, CPU and NPU kernels all start here.
#pragma once

#include <c10/util/FunctionRef.h>

#include "check/arrangement.h"
#include "check/sizes.h"

namespace pypto {

// What a valid call selects.
template <class Int>
struct Selection : Arrangement {
  using Arrangement::Arrangement;
  template <class Other>
  explicit Selection(const Selection<Other>& other)
      : Arrangement(other),
        shape(other.shape.begin(), other.shape.end()),
        update(other.update),
        values_index(other.values_index),
        factors(other.factors) {}

  // The shape that values broadcasts to.
  c10::SmallVector<Int, 6> shape;
  // The call's update, with what the operands add: a mask is unique, and may be filled.
  core::Update update;
  // Defined where the update has them. See core::Operands.
  Tensor values_index;
  Tensor factors;

  bool fills() const { return update.source == core::Source::Fill; }
  c10::ArrayRef<Int> position_shape() const {
    return c10::ArrayRef<Int>(shape).slice(position_dim, position_rank);
  }
};

using MaskCounter = c10::function_ref<int64_t(const Tensor& mask)>;
inline int64_t count_unknown(const Tensor& /*mask*/) { return kUnknown; }
// With the device's own operators, which waits for the device.
int64_t count_on_device(const Tensor& mask);

// Reading before a storage, or past one that was shrunk after the tensor was made, would crash.
void check_storage(const Tensor& tensor, const char* name);

// Checks that each tensor is dense, can be read, and is on a device that goes with input's.
template <class Int>
void check_tensors(const Arguments& arguments);

// Checks the indices alone against input's shape.
template <class Int>
Selection<Int> check_indices(c10::ArrayRef<Int> sizes, const Indices& indices, core::Update update,
                             MaskCounter count);

// Checks the whole call, except that a strict tile fits a buffer (see strict.h). With `reads_bytes`
// it may read uint8 indices, and so wait for their device (see byte_masks.h).
template <class Int>
Selection<Int> check_call(const Arguments& arguments, MaskCounter count, bool reads_bytes = false);

// Raises where PyTorch would for an operand that shares memory with input.
void refuse_overlap(const Arguments& arguments, const Selection<int64_t>& selection);

}  // namespace pypto
