// From a row to the kernel that the planner names for it.
#pragma once

#include "core/cpu/job.h"

namespace pypto::core {

RowsKernel rows_kernel(const Job& job, const Row& row, Stores stores);
// The same for another update of the job's places.
RowsKernel rows_kernel(const Job& job, const Problem& problem, const Row& row, Stores stores);

// Null if the row's products have to be staged, which the second one does.
FactorKernel factor_kernel(const Job& job, const Row& row);
FactorKernel stage_kernel(const Job& job, const Row& row);

// For the job's whole rows, under the first `index_count` of the call's indices.
ScatterKernel scatter_kernel(const Job& job, const Scatter& call, int64_t index_count);

SegmentKernel segment_kernel(const Job& job);

PreciseKernels precise_kernels(const Job& job, const Row& row);

PreciseKernels whole_table_kernels(const Job& job);
DivideKernel divide_kernel(const Job& job, Number number, const Row& row);

}  // namespace pypto::core
