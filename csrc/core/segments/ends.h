// From where each segment ends to the place of each entry. See Note [Segments].
#pragma once

#include <span>

#include "core/arithmetic.h"

namespace pypto::core {

// Writes places[share]. The ends do not fall, and the last is not before the share's. End is
// int32_t or int64_t.
template <class End>
void places_from_ends(std::span<const End> ends, Range share, int32_t* places);

}  // namespace pypto::core
