// The innermost loops of the CPU kernel. They take raw pointers, which need not be aligned.
#pragma once

#include "core/update.h"

namespace pypto::core {

// Marks a position whose index is out of bounds.
inline constexpr int64_t kNowhere = -1;

// A run of entries of one index tensor.
struct IndexRun {
  const char* data;
  int64_t step;  // in bytes
  Number type;
  int64_t size;    // of the dimension that it indexes
  int64_t stride;  // between that dimension's places
  bool wrap;       // negative entries count from the end
};

// The rows that one call writes all have this form. Steps are in bytes.
struct Row {
  int64_t length;
  int64_t input_step;
  int64_t values_step;
  // See Thresholds.
  int64_t ahead_bytes = 1;
  int64_t min_interleaved_bytes = 1024;
  bool prefetch = false;
  bool stream = false;
  bool negate_input = false;
  bool negate_values = false;
};

// Row i starts at base + numbers[i] * scale.
template <class Byte>
struct Rows {
  Byte* base;
  const int64_t* numbers;
  int64_t scale;
  Byte* operator[](int64_t i) const { return base + numbers[i] * scale; }
};

using RowsKernel = void (*)(Rows<char> to, Rows<const char> from, int64_t count, const Row& row);

// Narrow rows, written while their indices are read and checked. Strides are in bytes.
struct Scatter {
  char* input;
  const char* values;
  int64_t values_step;
  IndexRun indices[2];
  int64_t count;
  bool skip;
  bool prefetch;
};

// Stops and returns false at a bad index.
using ScatterKernel = bool (*)(const Scatter&);

// For accumulate_dtype: input to sums, values onto sums, and sums back to input.
struct PreciseKernels {
  RowsKernel widen;
  RowsKernel add;
  RowsKernel narrow;
};

// Places that are kNowhere fall into one more bucket, after the others.
struct BucketHash {
  int shift;
  int bits;
};

// Appends a record to a list for each place: the place in 32 bits, then the row itself, padded to
// 32 bits, or else its position.
struct Deal {
  const int32_t* places;
  int64_t first;
  int64_t count;
  BucketHash hash;
  const uint32_t* list_of_bucket;
  uint32_t* cursors;
  char* records;
  const char* values;
  int64_t values_step;
  int64_t carried_bytes;
};

// One build of kernels/kernels.cpp.
struct Kernels {
  const char* name;
  // Adds the run's share to each place, or starts the places if `first`. False if any is kNowhere.
  bool (*locate)(const IndexRun& run, int64_t count, bool first, int64_t* places);
  // These three return null where they have no fast loop.
  RowsKernel (*rows)(Number number, Combine combine, const Row& row);
  ScatterKernel (*scatter)(Number number, Combine combine, const Row& row, Number type,
                           int64_t index_count);
  const PreciseKernels* (*precise)(Number number, Number precise, const Row& row);
  // Keeps the places in 32 bits, and counts them by bucket.
  void (*tally)(const int64_t* places, int64_t count, BucketHash hash, int32_t* kept,
                uint32_t* counts);
  void (*deal)(const Deal& deal);
  int64_t (*count_true)(const uint8_t* mask, int64_t step, int64_t count);
  void (*fill_masked)(char* input, const uint8_t* mask, int64_t count, const char* value,
                      int64_t element_bytes);
  // Stores each element of `after` that differs from `before`, and no other.
  void (*store_changes)(char* input, const char* before, const char* after, int64_t bytes,
                        int64_t element_bytes);
};

namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

// Element-by-element loops for everything else: float8, negated views and the rarer precise sums.
RowsKernel general_rows(Number number, Combine combine);
PreciseKernels general_precise(Number number, Number precise);

}  // namespace pypto::core
