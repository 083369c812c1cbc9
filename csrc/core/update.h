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

  bool overwrites() const { return combine == Combine::Overwrite; }
  bool skips() const { return outside == Outside::Skip; }
};

constexpr const char* name_of(Outside outside) {
  return outside == Outside::Wrap ? "wrap" : outside == Outside::Refuse ? "refuse" : "skip";
}

}  // namespace pypto::core
