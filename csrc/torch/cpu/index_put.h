#pragma once

#include <c10/util/FunctionRef.h>

#include "check/call.h"
#include "core/cpu/machine.h"
#include "lower/problem.h"

namespace pypto::cpu {

int64_t count_mask(const Tensor& mask);

// The kernel of the CPU key.
void put_(const Arguments& arguments);

// Plans and runs a checked call. Returns false, with input as it was, if an index is bad.
bool run(const Arguments& arguments, Selection<int64_t>& selection);

// The same, for operands that are on the CPU and apart from what is written, which for a read is
// `values`. With `first`, every index is checked, and then that is called, before any store.
bool run_prepared(const Tensor& input, const Tensor& values, const Options& options,
                  const Selection<int64_t>& selection, c10::function_ref<void()> first = nullptr);

// Each position's place, counted in row-major order over the indexed dimensions. It is -1 where the
// position is skipped or overwritten.
struct Listing {
  Tensor places;
  int64_t left_out;
};

// Only the shapes of input and values are read, and the latter only if the update gathers.
Listing list_places(const Arguments& arguments, Selection<int64_t> selection);

// The segments of a call that selects something, by the same numbers. Nothing in it may be more
// than kMaxListed.
core::SegmentLists sort_places(const Arguments& arguments, const Selection<int64_t>& selection);

// The problem as a run would plan it, having looked at the indices if they have data here.
core::Problem look_at_indices(const Arguments& arguments, Selection<int64_t> selection,
                              const Description& description, const core::Machine& machine);

}  // namespace pypto::cpu
