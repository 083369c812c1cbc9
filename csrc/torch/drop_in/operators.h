// For each operator, what puts our kernels in the place of PyTorch's.
#pragma once

#include <torch/library.h>

#include "drop_in/counts.h"

namespace pypto::drop_in {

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
