#pragma once

#include "core/cpu/job.h"

namespace pypto::core {

// Note [Private tables]
//
// Where input is small beside the call, the positions are written into private tables:
//
//   the first table = input, and any others = the reduction's identity; before = the first
//   each thread: write its even share of the positions into its table, or give up at a bad index
//   the first table <- the others
//   store the elements in which the first table differs from before
//
// That needs no pass that checks. There are several threads only where order does not matter. For
// 16-bit floats that are rounded once the one table is in float32, since on narrow rows finding a
// place's slot would cost far more than its sum. Other workers may write input meanwhile, which is
// why `before` is kept.
bool by_tables(const Job& job);

}  // namespace pypto::core
