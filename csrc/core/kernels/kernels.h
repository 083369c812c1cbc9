// The innermost loops of the CPU kernel. They take raw pointers, which need not be aligned, and
// decide nothing. In the pseudocode, `a <- b` is a = Reduction::step(a, b).
#pragma once

#include <string_view>

#include "core/loops.h"
#include "core/segments/segments.h"

namespace pypto::core {

// Marks a position whose index is out of bounds.
inline constexpr int64_t kNowhere = -1;

// Some entries of one index tensor.
struct Entries {
  const char* data;
  int64_t step;  // in bytes
  Number type;
  int64_t size;    // of the dimension that it indexes
  int64_t stride;  // between that dimension's places
  Outside outside;
};

// Row i starts at base + numbers[i] * scale.
template <class Byte>
struct Rows {
  Byte* base;
  const int64_t* numbers;
  int64_t scale;
  Byte* operator[](int64_t i) const { return base + numbers[i] * scale; }
  Rows after(int64_t rows) const { return {base, numbers + rows, scale}; }
};

//   for i in 0 .. count:
//     for j in 0 .. row.length:
//       to[i][j * row.input_step] <- from[i][j * row.values_step]
using RowsKernel = void (*)(Rows<char> to, Rows<const char> from, int64_t count, const Row& row);

//   for i in 0 .. count:
//     for j in 0 .. row.length:
//       to[i][j * row.input_step] <- round(from[i][j * row.values_step] * element j's factor in
//       by[i])
using FactorKernel = void (*)(Rows<char> to, Rows<const char> from, Rows<const char> by,
                              int64_t count, const Row& row);

//   for i in 0 .. count:
//     for each span r of row.factor_span elements:
//       to[i][r] = the sum over it of one[i][j] * other[i][j]
using DotKernel = void (*)(Rows<char> to, Rows<const char> one, Rows<const char> other,
                           int64_t count, const Row& row);

// Some entries of Segments, and contiguous rows of `bytes`.
//
// For 16-bit floats the entries are whole segments, since each is rounded once, and a null `rows`
// or `order` stands for 0, 1, 2 and so on. For other floats no list is null.
struct SegmentRows {
  const int32_t* places;
  const int32_t* rows;
  const int32_t* order;
  int64_t count;
  char* input;
  int64_t input_pitch;
  const char* values;
  int64_t values_pitch;
  // WeightedSegments takes neither `order` nor this pitch: its factors are packed, entry by entry.
  const char* factors;
  int64_t factors_pitch;
  int64_t bytes;
  // Segments are seldom longer than one entry, and the rows are in some cache.
  bool singly;
  // For 16-bit floats, whose loops also take the alpha and a mean's division before they round.
  const Update& update;
};

//   for i in 0 .. count, unless places[i] is negative:
//     input[places[i]] <- round(values[rows[i]] * factors[order[i]])
using SegmentKernel = void (*)(const SegmentRows&);

// Fixed rows, written while their indices are read and checked. Strides are in bytes.
struct Scatter {
  char* input;
  const char* values;
  int64_t values_step;
  Entries indices[2];
  int64_t count;
  bool prefetch;
};

//   for i in 0 .. count:
//     if an index[i] is outside: skip this position, or return false
//     input[sum of index[i] * index.stride] <- values[i * values_step]
//   return true
//
// The Gather loops copy the other way.
using ScatterKernel = bool (*)(const Scatter&);

// Names one scatter loop.
struct ScatterForm {
  Loop loop;
  Combine combine;
  Number number;
  int64_t row_bytes;
  Number index_type;
  int64_t index_count;
};

// For sums in a wider type. Each walks rows as a RowsKernel does.
struct PreciseKernels {
  RowsKernel widen;   // sums = input
  RowsKernel add;     // sums <- values
  RowsKernel narrow;  // input = sums, rounded
};

// The rows of input that have been met, numbered from 1. See Note [Running sums].
struct Running {
  const Update& update;
  // Open addressing, with 2^bits entries that each hold a row's number or 0.
  uint16_t* table;
  int bits;
  int64_t count;
  // For each number: the row, how many terms it has had, and its sums.
  char** rows;
  int32_t* terms;
  char* sums;
  int64_t sums_pitch;
};

// Walks rows as a RowsKernel does.
using RunningKernel = void (*)(Rows<char> to, Rows<const char> from, int64_t count, const Row& row,
                               Running& running);

//   for i in 0 .. count:
//     for j in 0 .. row.length:
//       to[i][j * row.input_step] /= divisors[i], rounded once, or down for an integer
using DivideKernel = void (*)(Rows<char> to, const int64_t* divisors, int64_t count,
                              const Row& row);

// One build of kernels.cpp.
struct Kernels {
  const char* name;

  //   for i in 0 .. count:
  //     places[i] = (0 if first else places[i]) + entries[i] * entries.stride, or stays kNowhere
  //   return whether none is kNowhere
  bool (*locate)(const Entries& entries, int64_t count, bool first, int64_t* places);

  // The same for one index with a stride of 1, into 32 bits.
  bool (*list)(const Entries& entries, int64_t count, int32_t* places);

  // These look up the loop that the planner has named.
  RowsKernel (*rows)(Loop loop, Combine combine, Number number, int64_t row_bytes);
  ScatterKernel (*scatter)(const ScatterForm& form);
  PreciseKernels (*precise)(Loop loop, Combine combine, Number number, Number precise);
  RunningKernel (*running)(Combine combine, Number number);
  DivideKernel (*divide)(Loop loop, Number number);
  FactorKernel (*factors)(Loop loop, Combine combine, Number number);
  DotKernel (*dots)(Number number);
  SegmentKernel (*segments)(Loop loop, Combine combine, Number number);

  //   the number of i in 0 .. count with mask[i * step] != 0
  int64_t (*count_true)(const uint8_t* mask, int64_t step, int64_t count);

  //   for i in 0 .. count:
  //     if mask[i]: input[i] = *value
  void (*fill_masked)(char* input, const uint8_t* mask, int64_t count, const char* value,
                      int64_t element_bytes);

  //   for each element i:
  //     if the bits of after[i] and before[i] differ: input[i] = after[i]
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

// The best build that both the processor and PyTorch's name for its capability allow.
const Kernels& choose_kernels(std::string_view capability);

// The loops that gain nothing from wider vectors are built once, and every table leads to them.
RowsKernel general_rows(Combine combine, Number number);
PreciseKernels general_precise(Combine combine, Number number, Number precise);
DivideKernel general_divide(Number number);
FactorKernel general_products(Number number);
ScatterKernel baseline_scatter(const ScatterForm& form);

}  // namespace pypto::core
