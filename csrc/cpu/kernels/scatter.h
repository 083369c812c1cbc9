// One loop that reads, checks and writes, for rows so narrow that a list of addresses would cost
// as much as the writes.
#pragma once

#include "cpu/kernels/rows.h"

namespace pypto::cpu {
namespace {

// All addresses of a group are worked out before its first store, so that no load of an index
// has to wait for a store whose address is still unknown.
constexpr int kGroup = 8;
// How far ahead the indices and values are requested, in positions.
constexpr int64_t kAheadPositions = 256;

template <class Index, int Count>
struct IndexReader {
  const char* data[Count];
  int64_t step[Count];
  uint64_t size[Count];
  uint64_t stride[Count];
  uint64_t wrap[Count];

  explicit IndexReader(const Scatter& job) {
    for (int k = 0; k < Count; ++k) {
      const IndexRun& run = job.indices[k];
      data[k] = run.data;
      step[k] = run.step;
      size[k] = run.size;
      stride[k] = run.stride;
      wrap[k] = run.wrap ? run.size : 0;
    }
  }

  PYPTO_INLINE int64_t entry(int k, int64_t i) const { return load<Index>(data[k] + i * step[k]); }

  // Gives up at the first entry outside [0, size).
  PYPTO_INLINE bool plain_offset(int64_t i, uint64_t& offset) const {
    offset = 0;
    for (int k = 0; k < Count; ++k) {
      const uint64_t index = entry(k, i);
      if (__builtin_expect(index >= size[k], 0)) return false;
      offset += index * stride[k];
    }
    return true;
  }

  // Has no branch, since negative or padded entries come in no predictable order.
  template <bool Wrap>
  PYPTO_INLINE bool any_offset(int64_t i, uint64_t& offset) const {
    bool inside = true;
    offset = 0;
    for (int k = 0; k < Count; ++k) {
      uint64_t index = entry(k, i);
      if constexpr (Wrap) index += wrap[k] & uint64_t(int64_t(index) >> 63);
      inside &= index < size[k];
      offset += index * stride[k];
    }
    return inside;
  }
};

PYPTO_INLINE bool all_equal(const uint64_t (&offsets)[kGroup]) {
  uint64_t differences = 0;
#pragma GCC unroll 8
  for (int j = 1; j < kGroup; ++j) differences |= offsets[j] ^ offsets[0];
  return differences == 0;
}

template <class Writer, class Index, int Count>
bool scatter(const Scatter& job) {
  const IndexReader<Index, Count> indices(job);
  char* const input = job.input;
  const char* const values = job.values;
  const int64_t step = job.values_step;
  const int64_t count = job.count;
  const int64_t prefetch_end = job.prefetch ? count - kAheadRows - kGroup : 0;
  int64_t i = 0;

  const auto look_ahead = [&]() __attribute__((always_inline)) {
    for (int k = 0; k < Count; ++k) {
      prefetch(indices.data[k], (i + kAheadPositions) * indices.step[k]);
    }
    prefetch(values, (i + kAheadPositions) * step);
    if (step > kLine / kGroup) prefetch(values, (i + kAheadPositions + kGroup / 2) * step);
    if (i < prefetch_end) {
#pragma GCC unroll 8
      for (int j = 0; j < kGroup; ++j) {
        uint64_t offset;
        indices.template any_offset<false>(i + kAheadRows + j, offset);
        prefetch<2>(input, offset);
      }
    }
  };

  // The common case, until the first entry that is negative or out of bounds.
  for (; i + kGroup <= count; i += kGroup) {
    look_ahead();
    uint64_t offsets[kGroup];
    bool plain = true;
#pragma GCC unroll 8
    for (int j = 0; j < kGroup; ++j) plain = plain && indices.plain_offset(i + j, offsets[j]);
    if (!plain) break;
    if (__builtin_expect(offsets[0] == offsets[kGroup - 1], 0) && all_equal(offsets)) {
      // One place over and over: its sum stays in a register, and waits for no store.
      char row[Writer::kBytes];
      std::memcpy(row, input + offsets[0], sizeof(row));
#pragma GCC unroll 8
      for (int j = 0; j < kGroup; ++j) Writer::write(row, values + (i + j) * step);
      std::memcpy(input + offsets[0], row, sizeof(row));
      continue;
    }
#pragma GCC unroll 8
    for (int j = 0; j < kGroup; ++j) Writer::write(input + offsets[j], values + (i + j) * step);
  }

  if (job.skip) {
    // Ignored rows land here, each in a slot of its own so that their sums form no chain.
    alignas(kLine) char sink[kGroup][16] = {};
    for (; i + kGroup <= count; i += kGroup) {
      look_ahead();
      uintptr_t addresses[kGroup];
#pragma GCC unroll 8
      for (int j = 0; j < kGroup; ++j) {
        uint64_t offset;
        const bool inside = indices.template any_offset<false>(i + j, offset);
        uintptr_t place = reinterpret_cast<uintptr_t>(input) + offset;
        uintptr_t spare = reinterpret_cast<uintptr_t>(sink[j]);
        asm("" : "+r"(place), "+r"(spare));  // Keeps the choice a conditional move.
        addresses[j] = inside ? place : spare;
      }
#pragma GCC unroll 8
      for (int j = 0; j < kGroup; ++j) {
        Writer::write(reinterpret_cast<char*>(addresses[j]), values + (i + j) * step);
      }
    }
  }

  for (; i < count; ++i) {
    uint64_t offset;
    if (i < prefetch_end) {
      indices.template any_offset<true>(i + kAheadRows, offset);
      prefetch<2>(input, offset);
    }
    if (indices.template any_offset<true>(i, offset)) {
      Writer::write(input + offset, values + i * step);
    } else if (!job.skip) {
      return false;
    }
  }
  return true;
}

ScatterKernel select_scatter(Number number, bool accumulate, const Row& row, IndexType type,
                             int64_t index_count) {
  const bool wide_index = type == IndexType::Int64;
  if ((!wide_index && type != IndexType::Int32) || index_count > 2) return nullptr;
  return with_op(number, accumulate, row, [&]<class Op>(Op) {
    return with_fixed_row<Op>(row, [&]<class Writer>(Writer) -> ScatterKernel {
      if (index_count == 1) {
        return wide_index ? scatter<Writer, int64_t, 1> : scatter<Writer, int32_t, 1>;
      }
      return wide_index ? scatter<Writer, int64_t, 2> : scatter<Writer, int32_t, 2>;
    });
  });
}

}  // namespace
}  // namespace pypto::cpu
