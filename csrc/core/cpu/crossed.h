#pragma once

#include "core/cpu/positions.h"

namespace pypto::core {

// Note [Crossed layouts]
//
// A channels-last input has its rows along the channels, where contiguous values have theirs along
// the pixels. A row of one then takes a single element from many lines of the other. So several
// strips, which lie side by side in values, are taken together:
//
//   for each batch of strips, for each position:
//     stage[strip][j] = values[j][strip], which reads whole lines and writes within L1
//     input[strip] <- stage[strip], by a loop for contiguous rows
//
// A read does the two steps the other way round. A transposed input has its positions innermost,
// and those then take the part of j.
void write_crossed(const Job& job, char* input, const Block& block, Range columns);

}  // namespace pypto::core
