// What each of PyTorch's indexed writes means, as an update of ours. The drop-in and the compile
// backend both ask here, and differ only in how they find the indices and the values.
#pragma once

#include "siblings/verdict.h"

namespace pypto::siblings {

using drop_in::Verdict;

// PyTorch's name for a reduction, which is empty for a call that names none.
struct Spelling {
  std::string_view name;
  core::Combine combine;
};

struct Rule {
  std::string_view name;
  core::Outside outside;
  // Whether it takes complex numbers and bool.
  bool takes_all_numbers;
  std::initializer_list<Spelling> reductions;
};

inline const Rule& rule_of(std::string_view name) {
  using enum core::Combine;
  using enum core::Outside;
  // clang-format off
  static const Rule kRules[] = {
      {"index_put",          Wrap,   true,  {{"", Overwrite}, {"sum", Sum}}},
      {"index_add",          Refuse, true,  {{"", Sum}}},
      {"index_copy",         Refuse, true,  {{"", Overwrite}}},
      {"index_fill",         Wrap,   true,  {{"", Overwrite}}},
      {"index_reduce",       Refuse, false,
       {{"prod", Product}, {"mean", Mean}, {"amax", Max}, {"amin", Min}}},
      {"scatter",            Refuse, true,
       {{"", Overwrite}, {"add", Sum}, {"multiply", Product}}},
      {"scatter_add",        Refuse, true,  {{"", Sum}}},
      {"scatter_reduce",     Refuse, true,
       {{"sum", Sum}, {"prod", Product}, {"mean", Mean}, {"amax", Max}, {"amin", Min}}},
      // A token that has no row is passed over. scale_grad_by_freq is a mean.
      {"embedding_backward", Skip,   false, {{"", Sum}, {"mean", Mean}}},
  };
  // clang-format on
  const Rule* const found = std::ranges::find(kRules, name, &Rule::name);
  TORCH_CHECK(found != std::end(kRules), "there is no rule for ", name);
  return *found;
}

struct Call {
  const Rule& rule;
  at::ScalarType dtype;
  std::optional<std::string_view> reduce = std::nullopt;
  bool include_self = true;
};

// Sets the options, unless the call is to be left for PyTorch to refuse.
inline Verdict translate(const Call& call, Options& options) {
  using enum core::Combine;
  const Rule& rule = call.rule;
  const Spelling* const found =
      std::ranges::find(rule.reductions, call.reduce.value_or(""), &Spelling::name);
  if (found == rule.reductions.end() || call.reduce == "") return drop_in::kRefused;
  const core::Combine combine = found->combine;
  const bool compares = combine == Max || combine == Min;
  if (c10::isComplexType(call.dtype) && (!rule.takes_all_numbers || compares || combine == Mean))
    return drop_in::kDtype;
  if (call.dtype == at::kBool && (!rule.takes_all_numbers || combine == Mean))
    return drop_in::kDtype;

  options.update = {.combine = combine, .outside = rule.outside, .include_self = call.include_self};
  return drop_in::kServed;
}

// Whether index_add's alpha goes into the kernel, where its product is not rounded to the dtype
// before it is added. For other dtypes the source is multiplied first.
inline bool keeps_alpha(at::ScalarType dtype) { return c10::isFloatingType(dtype); }

}  // namespace pypto::siblings
