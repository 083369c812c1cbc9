// Note [Starts and means]
//
// include_self=False and a mean put a pass over the selected places at either end of the update:
//
//   tally:  check every index, and find which places are selected, and for a mean how often
//   start:  without include_self, each of them = the reduction's identity
//   the update itself, by any strategy
//   finish: for a mean, each of them /= its count
//
// A strategy calls for the start just before its first store, when it has all of its memory, so a
// call that fails has still written nothing. Precise sums do their own division, before they round.
//
// Counts for all places are the quickest tally, but must not outgrow the positions. Beyond
// that a mean's counts are hashed, and a start needs none: it is made once for each position.
#pragma once

#include "core/cpu/job.h"

namespace pypto::core {

void fill_with_identity(const Problem& problem, char* to, int64_t bytes);

// Each does nothing for an update that has no such end.
void start_places(const Job& job);
void finish_places(const Job& job);

}  // namespace pypto::core
