// Note [Gathered and scaled values]
//
// Position p may take row values_index[p] of values, times its factors. No strategy knows of that.
// A position whose values_index is outside is one with a bad index (see locate), and a Block names
// positions in `from`. Only as the block is written are they turned into rows:
//
//   for each position p of the block:
//     input[place[p]] <- round(values[values_index[p]] * factors[p])
//
// Contiguous rows of common floats have loops that do all of that at once. Any other product is
// staged: a few rows of it are made in a buffer that fits L1, and go through the ordinary loops.
#pragma once

#include "core/cpu/pieces.h"
#include "core/cpu/positions.h"

namespace pypto::core {

// Where the values and the factors of one block's positions lie.
class Sources {
 public:
  Sources(const Job& job, const Block& block);
  // Where the rows that the block gathers are known.
  Sources(const Job& job, const Block& block, const int32_t* rows);
  Sources(const Sources&) = delete;

  Rows<const char> values(const Piece& piece) const;
  Rows<const char> factors(const Piece& piece) const;

  // Calls take(first, count, rows, row) for batches of the block, in order. The rows are what those
  // positions give, with any factors applied, and lie as `row` says.
  using Take = std::function<void(int64_t, int64_t, Rows<const char>, const Row&)>;
  void for_each_batch(const Piece& piece, const Take& take) const;

 private:
  // Once for_values_ holds the entries of values_index.
  void take_rows();
  // For positions that have several dimensions.
  void walk_grid(const Block& block);

  const Job& job_;
  const int64_t count_;
  Rows<const char> values_;
  Rows<const char> factors_;
  // Their numbers, where those are not the block's own.
  int64_t for_values_[kBlockCapacity];
  int64_t for_factors_[kBlockCapacity];
};

}  // namespace pypto::core
