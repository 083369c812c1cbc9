// The memory of Note [Running sums]: the hash table, then each row's address, terms and sums.
#pragma once

#include <bit>

#include "core/arithmetic.h"

namespace pypto::core {

struct RunningRule {
  // The table holds their numbers in 16 bits.
  static constexpr int64_t kMostRows = 65535;

  int64_t rows;
  // The most elements in one.
  int64_t length;

  // The table stays at most an eighth full, since each collision is a mispredicted branch.
  int bits() const { return std::bit_width(uint64_t(8 * rows - 1)); }
  int64_t sums_pitch() const { return length * sizeof(float); }

  int64_t rows_start() const { return sizeof(uint16_t) << bits(); }
  int64_t terms_start() const { return rows_start() + (rows + 1) * sizeof(char*); }
  int64_t sums_start() const {
    return round_up(terms_start() + (rows + 1) * sizeof(int32_t), kLine);
  }
  // A vector may be stored at the last sum.
  int64_t bytes() const { return plus(sums_start() + kLine, times(rows + 1, sums_pitch())); }
};

}  // namespace pypto::core
