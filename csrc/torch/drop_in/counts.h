// The operators that the drop-in serves, and the count of what became of their calls.
#pragma once

#include <cstdint>

#include "siblings/verdict.h"

namespace pypto::drop_in {

enum Operator {
  kIndexPut,
  kIndexAdd,
  kIndexCopy,
  kIndexFill,
  kIndexReduce,
  kScatter,
  kScatterAdd,
  kScatterReduce,
  kEmbeddingBackward,
  kIndex,
  kIndexSelect,
  kGather,
  kOperators
};

inline constexpr const char* kOperatorNames[kOperators] = {
    "index_put",   "index_add",      "index_copy",         "index_fill", "index_reduce", "scatter",
    "scatter_add", "scatter_reduce", "embedding_backward", "index",      "index_select", "gather"};

// Lasts for one call, whoever runs it, and counts it under its last verdict.
class Visit {
 public:
  explicit Visit(Operator op);
  Visit(const Visit&) = delete;
  ~Visit();

  // Whether the call is ours to run. One that PyTorch makes on behalf of another, which we passed
  // on, is neither run nor counted.
  bool serves(Verdict verdict) {
    verdict_ = verdict;
    return verdict == kServed && !within_another_;
  }

 private:
  Operator op_;
  Verdict verdict_ = kRefused;
  bool within_another_;
  int64_t start_ = 0;
};

}  // namespace pypto::drop_in
