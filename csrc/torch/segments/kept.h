// Note [Prepared indices]
//
// pypto_ext.prepare keeps copies of its indices, which nothing else can change, and has their
// segments remembered here for as long as those copies live. A prepared call is then an ordinary
// call with the copies. So it means the same under autograd, vmap and the compilers, and a kernel
// that is handed such a copy finds it sorted.
//
// The segments themselves are never tensors of the caller's, and are made from entries that were
// checked against the sizes that a call must match. So nothing forged or damaged reaches a kernel.
//
// A graph's edges are often the same from layer to layer and from step to step, so the indices of
// generated loops are prepared on the program's behalf. The store itself owns the last few of those
// copies. One is used again only if every entry is equal: a tensor's version misses writes through
// NumPy.
#pragma once

#include <c10/util/FunctionRef.h>

#include <mutex>

#include "check/call.h"
#include "core/segments/sort.h"

namespace pypto {

// An index, and the values_index that goes with it. The gradient of values swaps the two, which is
// another of these. Each is sorted when it is first needed.
class KeptSort {
 public:
  // As the NPU's kernels take them. See pypto_ext/npu/kernels.py.
  struct Runs {
    Tensor keys;
    Tensor order;
    Tensor rows;
  };

  KeptSort(const Tensor& index, int64_t size, const Tensor& rows, int64_t row_count, bool skips);

  // Null unless the call's indices are prepared ones, for its sizes.
  static std::shared_ptr<KeptSort> find(const Tensor& input, const Tensor& values,
                                        const Selection<int64_t>& selection);

  // That of a recent index with the same entries, or else a new one that is kept with `copy`. The
  // copy is contiguous, and its entries count from the start.
  static std::shared_ptr<KeptSort> recent(const Tensor& copy, int64_t size);

  // The lists include the rows of values only if the call gathers.
  core::SegmentLists segments(bool gathers);
  const Runs& runs();
  // As generated loops take them, with the entries of `others`. The last of these is kept.
  Tensor lists(at::TensorList others, bool sparse, c10::function_ref<Tensor()> make);

 private:
  // A weak reference also keeps another tensor from having the same address.
  using Weak = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  bool is_whole(const Tensor& given, const Weak& own) const;
  Tensor entries(const Weak& own) const;

  const Weak index_;
  const Weak rows_;
  // For a sort that is kept for generated loops: the copy of its index, which has no other owner.
  Tensor owned_;
  const int64_t positions_;
  const int64_t size_;
  const int64_t row_count_;
  const bool skips_;
  std::mutex mutex_;
  std::optional<core::SegmentLists> segments_;
  std::optional<Runs> runs_;
  struct {
    std::vector<Tensor> others;
    bool sparse = false;
    Tensor made;
  } lists_;
};

}  // namespace pypto
