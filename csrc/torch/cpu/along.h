// A checked call along one dimension by one index, as PyTorch's siblings of index_put_ make.
#pragma once

#include <c10/util/FunctionRef.h>

#include "ops.h"

namespace pypto::cpu {

struct Along {
  int64_t dim = 0;
  // Of the table's rank and expanded along the other dimensions, or of rank 1 or 0. It is borrowed.
  const Tensor* index = nullptr;
  // The table's, with the number of positions along `dim`. A scatter or gather may take less.
  c10::DimVector shape = {};
  Options options = {.update = {.outside = core::Outside::Refuse}};

  // The elements of the selection before `dim`, and after it.
  int64_t outer() const { return c10::multiply_integers(shape.begin(), shape.begin() + dim); }
  int64_t inner() const { return c10::multiply_integers(shape.begin() + dim + 1, shape.end()); }
};

// `values` has the table's rank and at least that shape, or is one number. The rest is as for
// run_prepared.
PYPTO_API bool run_along(const Along& call, const Tensor& table, const Tensor& values,
                         c10::function_ref<void()> first);

}  // namespace pypto::cpu
