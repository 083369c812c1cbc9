// The gradients of an extreme or a product, a segment at a time. See Note [Segments].
#pragma once

#include "core/cpu/machine.h"
#include "core/segments/segments.h"

namespace pypto::core {

// For table[places[p]] <- values[rows[p]] * scale[p], in plain floats.
struct SegmentGradients {
  // Distances count elements.
  struct Matrix {
    const void* data;
    int64_t pitch;
    int64_t step;
  };

  Combine combine;
  Number number;
  // Each place has one.
  Segments segments;
  int64_t width;
  Matrix grad;
  // Null without include_self.
  Matrix old;
  Matrix values;
  // Null if there is none. `span` columns in a row share a factor.
  Matrix scale;
  int64_t span;

  // The results are contiguous, and null if they are not wanted. The selected rows of this one are
  // written, and it may be `old`.
  void* of_input;
  // With `adds`, positions may share a row of values, and this starts as zeros.
  void* of_values;
  bool adds;
  // This starts as zeros. If all positions share the scale, it is in float64.
  void* of_scale;
  bool shares_scale;
};

void run_gradients(const SegmentGradients& call, const Machine& machine);

}  // namespace pypto::core
