// Which place each position ends up in, for the derivatives.
#pragma once

#include "core/cpu/job.h"

namespace pypto::core {

// Note [Last writers]
//
//   for each position p:             entries[p] = its place, or kNowhere if it is skipped
//   for each position p, last first: if that place has been met, entries[p] = kNowhere
//
// A bit for every place says which have been met. Where the places are too many for that, a hash
// table holds the positions that met one. Either takes at most 6 bytes for each position.
struct PlaceList {
  void* entries;
  // Int32 or Int64, wide enough for every place.
  Number type;
  // Leave out a position whose place a later one selects too.
  bool last_only;
};

// The number of positions that it left out, or nothing if an index is bad.
std::optional<int64_t> list_places(const Job& job, const PlaceList& list);

}  // namespace pypto::core
