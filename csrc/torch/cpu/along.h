// A checked call along one dimension by one index, as PyTorch's siblings of index_put_ make.
#pragma once

#include <c10/util/FunctionRef.h>

#include "ops.h"

namespace pypto::cpu {

struct Along {
  int64_t dim = 0;
  // Of the table's rank, or of rank 1 or 0. It is borrowed.
  const Tensor* index = nullptr;
  // The table's, with the number of positions along `dim`. A scatter or gather may take less.
  c10::DimVector shape = {};
  Options options = {.update = {.outside = core::Outside::Refuse}};

  // Whether the index differs along a dimension other than `dim`, as from batch to batch.
  bool counts(int64_t other) const {
    return other != dim && index->dim() > 1 && shape[other] > 1 && index->strides()[other] != 0;
  }
  bool is_batched() const {
    for (int64_t other = 0; other < index->dim(); ++other) {
      if (counts(other)) return true;
    }
    return false;
  }

  // The elements of the selection before `dim`, and after it.
  int64_t outer() const { return c10::multiply_integers(shape.begin(), shape.begin() + dim); }
  int64_t inner() const { return c10::multiply_integers(shape.begin() + dim + 1, shape.end()); }
};

// `values` has the table's rank and at least that shape, or is one number. The rest is as for
// run_prepared.
bool run_along(const Along& call, const Tensor& table, const Tensor& values,
               c10::function_ref<void()> first);

}  // namespace pypto::cpu
