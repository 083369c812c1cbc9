// What a call does to the places that it selects. Every operator is brought to this form.
#pragma once

#include <optional>

#include "core/reductions.h"

namespace pypto::core {

// What an index outside [0, size) means.
enum class Outside : uint8_t {
  Wrap,    // one in [-size, 0) counts from the end, and any other is an error
  Refuse,  // an error
  Skip,    // its position is left out
};

// Where values come from.
enum class Source : uint8_t {
  Given,  // a tensor that broadcasts to the selection
  Fill,   // one number for all that a mask selects. PyTorch takes it in any dtype and rank
};

// What each value is multiplied by. The product is rounded before it is used.
enum class Factor : uint8_t {
  None,
  Given,  // a tensor that broadcasts to the selection
};

struct Update {
  Combine combine = Combine::Overwrite;
  Outside outside = Outside::Wrap;
  Source source = Source::Given;
  // Set if an index of their own selects the rows of values. It skips exactly if `outside` does.
  // See Note [Gathered and scaled values].
  std::optional<Outside> gather = std::nullopt;
  Factor factor = Factor::None;
  // No place is selected twice.
  bool unique = false;
  // False to start a selected place from its first value. Always true when overwriting.
  bool include_self = true;
  // The sides are swapped: the places overwrite values, and input is only read.
  bool reads = false;
  // input is a new result, which nobody sees if the call fails.
  bool is_fresh = false;
  // For a Sum of common floats: what each value is multiplied by, in one rounding with the addition
  // where the processor can, as PyTorch's index_add does. With sums in float32 the product is one
  // too.
  double alpha = 1;

  bool overwrites() const { return combine == Combine::Overwrite; }
  bool averages() const { return combine == Combine::Mean; }
  // Floats may need rounding at each step.
  bool rounds() const {
    return combine == Combine::Sum || combine == Combine::Product || averages();
  }
  // Whether a pass goes over the selected places before the update, as for a mean. That pass checks
  // the indices.
  bool looks_first() const { return averages() || !include_self; }
  // The values are gathered or multiplied first.
  bool derives() const { return gather || factor != Factor::None; }
  // The reductions that index_put has: overwrite, or add.
  bool only_puts() const { return overwrites() || (combine == Combine::Sum && include_self); }
  bool skips() const { return outside == Outside::Skip; }
  // A bad index must be found before the first store, and nothing else has looked by then.
  bool needs_a_check() const { return !skips() && !reads && !looks_first() && !is_fresh; }
};

}  // namespace pypto::core
