// For each operator, what puts our kernels in the place of PyTorch's.
#pragma once

#include <torch/library.h>

#include "drop_in/counts.h"

namespace pypto::drop_in {

// Note [Switching]
//
// The dispatcher has no lock against its readers. So a kernel is registered once, stays, and asks
// these at each call whether to go straight on to PyTorch's. Nor has it any state, so a thread that
// reads the dispatcher's entry while it is first written gets a kernel that works, whichever it is.
bool is_on(Operator op);
bool is_on_for_npu();

template <auto Kernel>
void add_kernel(torch::Library& library, const char* name) {
  library.impl(name, TORCH_FN(Kernel));
}

void stand_in_for_index_put(torch::Library& cpu);
void stand_in_on_npu(torch::Library& backend_select);

// writes.cpp
void stand_in_for_index_add(torch::Library& cpu);
void stand_in_for_index_copy(torch::Library& cpu);
void stand_in_for_index_fill(torch::Library& cpu);
void stand_in_for_index_reduce(torch::Library& cpu);
void stand_in_for_scatter(torch::Library& cpu);
void stand_in_for_scatter_add(torch::Library& cpu);
void stand_in_for_scatter_reduce(torch::Library& cpu);

// embedding.cpp
void stand_in_for_embedding_backward(torch::Library& cpu);

// reads.cpp
void stand_in_for_index(torch::Library& cpu);
void stand_in_for_index_select(torch::Library& cpu);
void stand_in_for_gather(torch::Library& cpu);

}  // namespace pypto::drop_in
