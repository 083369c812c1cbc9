// The Functionalize key. With a kernel here PyTorch does not trace the write through
// `auto_functionalized`, which loses track of storage offsets, but replays views as it does for its
// own operators.
#include <set>

#include "compiled/put_in_view.h"
#include "private_names.h"
#include "registration.h"
#include "strides.h"

namespace pypto {
namespace {

// PyTorch carries a view's new value back to its base. That fails where two elements of the view
// are one in memory, and for `unfold` zeroes what lies between the windows. So it is trusted only
// where every step is known, and a watch that sees nothing costs a copy but no wrong result.
bool can_be_replayed(const Tensor& view) {
  static const std::set<std::string> kOneToOne = {
      "_conj",       "_neg_view", "_reshape_alias",   "_unsafe_view", "alias",
      "detach",      "diagonal",  "lift_fresh",       "permute",      "select",
      "slice",       "split",     "split_with_sizes", "squeeze",      "t",
      "transpose",   "unbind",    "unsqueeze",        "view",         "view_as_complex",
      "view_as_real"};
  const auto names = unstable::view_operators(view);
  if (!names) return true;
  const auto is_known = [&](std::string name) {
    name.erase(0, name.rfind(':') + 1);
    const bool copies = name.ends_with("_copy");
    if (copies) name.resize(name.rfind('_'));
    if (kOneToOne.contains(name)) return true;
    if (name != "expand" && name != "as_strided") {
      // A copy's strides would not say where the view lies in its base.
      TORCH_CHECK_NOT_IMPLEMENTED(!copies, "input is made by ", name,
                                  ", and views are being removed; expected remove='mutations'");
      return false;
    }
    return !may_overlap_itself(view.sym_sizes(), view.sym_strides());
  };
  return !names->empty() && std::ranges::all_of(*names, is_known);
}

void put_as_copy_(c10::DispatchKeySet /*keys*/, const Arguments& a) {
  if (!can_be_replayed(a.self)) {
    return unstable::update_base(a.self, [&](const Tensor& base) { return put_in_view(base, a); });
  }
  // The copy gives the new value the strides and the offset of the old one, if that has no flags.
  const auto as_stored = [&](Tensor tensor) {
    if (a.self.is_conj()) tensor = unstable::with_conjugate_bit_flipped(tensor);
    return a.self.is_neg() ? unstable::with_negative_bit_flipped(tensor) : tensor;
  };
  as_stored(a.self).copy_(as_stored(index_put(a)));
}

}  // namespace

TORCH_LIBRARY_IMPL(pypto, Functionalize, m) { implement<put_as_copy_>(m); }

}  // namespace pypto
