// Where input's dimensions stand in the shape that a call selects. That needs ranks and dtypes but
// no sizes, so Python's rewriting of calls (vmap, sharding) asks here too.
#pragma once

#include "ops.h"

namespace pypto {

// An entry of `indices` that is not None.
struct Index {
  Tensor tensor;
  // The first dimension of input that it selects.
  int64_t dim;
  // For a mask, how many of its entries are true.
  int64_t count;

  bool is_mask() const { return tensor.scalar_type() == at::kBool; }
  int64_t dims() const { return is_mask() ? tensor.dim() : 1; }
};

struct Arrangement {
  c10::SmallVector<Index, 4> indices;
  // The dimensions of input that make up one place.
  c10::SmallVector<int64_t, 6> place_dims;
  // No None stands between two index tensors.
  bool adjacent = true;
  // Where the indices' common shape stands in the selection.
  int64_t position_dim = 0;
  int64_t position_rank = 0;

  // Refuses indices that cannot go with an input of this rank.
  PYPTO_API Arrangement(int64_t rank, const Indices& given);
  // One integer index for dimension `dim`, which must be valid. It counts as 1-D.
  Arrangement(int64_t rank, int64_t dim, Tensor index);

  bool is_one_mask() const { return indices.size() == 1 && indices[0].is_mask(); }
  // The dimension of the selection that place_dims[i] becomes.
  int64_t shape_dim(int64_t i) const { return i < position_dim ? i : i + position_rank; }
};

}  // namespace pypto
