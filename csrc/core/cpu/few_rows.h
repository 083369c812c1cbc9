// A call so small that describing and planning it would take longer than PyTorch takes to run it.
#pragma once

#include "core/cpu/machine.h"

namespace pypto::core {

// input[:, indices, :] <- values, for contiguous tensors [strips, places, length] and
// [strips, positions, length]. It must pass are_few_rows.
struct FewRows {
  Update update;
  Number number;
  // It is a 16-bit float that is reduced in float32.
  bool precise;
  char* input;
  // A read writes here.
  char* values;
  // values is one number.
  bool fills;
  // Their strides count rows.
  std::span<const Entries> indices;
  int64_t strips;
  int64_t places;
  int64_t positions;
  int64_t length;
};

// Returns false, having written nothing, if an index is out of bounds.
bool run_few_rows(const FewRows& call, const Machine& machine);

}  // namespace pypto::core
