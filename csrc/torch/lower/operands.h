// Making the operands safe to read while input is written.
#pragma once

#include "check/call.h"

namespace pypto {

// Brings the tensors in `selection` to input's device and returns values there, or nothing if
// values is fine as it is. What shares memory with input is refused where PyTorch refuses it, and
// otherwise copied.
std::optional<Tensor> prepare_operands(const Arguments& arguments, Selection<int64_t>& selection);

// False proves that the two have no byte in common.
bool may_share_memory(const Tensor& one, const Tensor& other);

// The operand, or a copy of it if it may share memory with input.
Tensor apart_from(const Tensor& input, const Tensor& operand);

// The entries in int64 and counted from the start, with -1 for those that are outside.
Tensor inside_or_nowhere(const Tensor& index, const c10::SymInt& size, core::Outside outside);

// What sorts a vector of places, which are -1 where skipped. There is at least one place.
Tensor stable_order(const Tensor& places, int64_t place_count);

// nonzero(), with one column for a mask that has no dimension.
Tensor true_entries(const Tensor& mask);

// The index tensors that the selection stands for: one for each dimension that a mask covers, and
// zeros for a mask that covers none. Each has the positions' shape. `found` is true_entries of each
// mask.
std::vector<Tensor> integer_indices(const Selection<int64_t>& selection, at::TensorList found,
                                    at::Device device);

// Of input's sizes or strides, the one that each of those indexes; 1 for a mask that covers none.
c10::DimVector along_indices(c10::IntArrayRef sizes, const Selection<int64_t>& selection);

// Numbers each position's place in row-major order over the first sizes, with -1 where an entry is
// outside. On the CPU, cpu::list_places gives the same numbers by the kernel.
Tensor place_numbers(at::TensorList indices, c10::SymIntArrayRef sizes, core::Outside outside);

// Zeroes the positions of a tensor of the selection's shape for which the vector `lost` is true.
void erase_positions(const Tensor& rows, const Tensor& lost, const Selection<int64_t>& selection);

}  // namespace pypto
