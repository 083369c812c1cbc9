// What a call does to the places that it selects. Every operator is brought to this form.
#pragma once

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

struct Update {
  Combine combine = Combine::Overwrite;
  Outside outside = Outside::Wrap;
  Source source = Source::Given;
  // No place is selected twice.
  bool unique = false;
  // False to start a selected place from its first value. Always true when overwriting.
  bool include_self = true;
  // The sides are swapped: the places overwrite values, and input is only read.
  bool reads = false;
  // For a Sum of common floats: what each value is multiplied by, in one rounding with the addition
  // where the processor can, as PyTorch's index_add does.
  double alpha = 1;

  bool overwrites() const { return combine == Combine::Overwrite; }
  bool averages() const { return combine == Combine::Mean; }
  // The selected places are gone over apart from the update itself, and so are checked first.
  bool looks_first() const { return averages() || !include_self; }
  // What index_put can do: overwrite, or add.
  bool only_puts() const { return overwrites() || (combine == Combine::Sum && include_self); }
  bool skips() const { return outside == Outside::Skip; }
};

constexpr const char* name_of(Outside outside) {
  return outside == Outside::Wrap ? "wrap" : outside == Outside::Refuse ? "refuse" : "skip";
}

}  // namespace pypto::core
