// One loop that reads, checks and writes, for rows so narrow that a list of addresses would cost
// as much as the writes.
#pragma once

#include "core/kernels/ops.h"

namespace pypto::core {
namespace {

// All addresses of a group are worked out before its first store, so that no load of an index
// has to wait for a store whose address is still unknown.
constexpr int kGroup = 8;
// How far ahead the indices and values are requested, in positions.
constexpr int64_t kAheadPositions = 256;

// A job's operands, in registers. If all are contiguous, `Dense` is the size of a row, and the
// steps are constants; otherwise it is 0, and they take more registers than x86 has.
template <class Index, int Count, int Dense>
struct Operands {
  char* input;
  const char* values;
  int64_t values_step;
  int64_t prefetch_end;
  Entries indices[Count];

  PYPTO_INLINE explicit Operands(const Scatter& job)
      : input(job.input),
        values(job.values),
        values_step(Dense ? Dense : job.values_step),
        prefetch_end(job.prefetch ? job.count - kAheadRows - kGroup : 0) {
    for (int k = 0; k < Count; ++k) {
      indices[k] = job.indices[k];
      if (Dense) indices[k].step = sizeof(Index);
    }
    if (Dense) indices[Count - 1].stride = Dense;
  }

  PYPTO_INLINE const char* row(int64_t i) const { return values + i * values_step; }

  PYPTO_INLINE uint64_t entry(int k, int64_t i) const {
    return int64_t(load<Index>(indices[k].data + i * indices[k].step));
  }

  // Gives up at the first entry outside [0, size).
  PYPTO_INLINE bool plain_offset(int64_t i, uint64_t& offset) const {
    offset = 0;
    for (int k = 0; k < Count; ++k) {
      const uint64_t index = entry(k, i);
      if (__builtin_expect(index >= uint64_t(indices[k].size), 0)) return false;
      offset += index * indices[k].stride;
    }
    return true;
  }

  // Has no branch on the entry, since negative or padded ones come in no predictable order.
  template <bool Wrap>
  PYPTO_INLINE bool any_offset(int64_t i, uint64_t& offset) const {
    bool inside = true;
    offset = 0;
    for (int k = 0; k < Count; ++k) {
      uint64_t index = entry(k, i);
      if (Wrap && indices[k].outside == Outside::Wrap)
        index += indices[k].size & (int64_t(index) >> 63);
      inside &= index < uint64_t(indices[k].size);
      offset += index * indices[k].stride;
    }
    return inside;
  }

  // The address of the place, or `fallback` if an entry is outside [0, size).
  PYPTO_INLINE uintptr_t address_or(int64_t i, char* fallback) const {
    uintptr_t address = reinterpret_cast<uintptr_t>(input);
    uintptr_t spare = reinterpret_cast<uintptr_t>(fallback);
    uint64_t entries[Count];
    for (int k = 0; k < Count; ++k) {
      entries[k] = entry(k, i);
      address += entries[k] * indices[k].stride;
    }
    for (int k = 0; k < Count; ++k) {
      // Keeps each choice a conditional move. GCC makes a joint test of two entries a branch.
      asm("" : "+r"(address), "+r"(spare));
      address = entries[k] < uint64_t(indices[k].size) ? address : spare;
    }
    return address;
  }

  // Requests what later groups will need.
  PYPTO_INLINE void look_ahead(int64_t i) const {
    for (int k = 0; k < Count; ++k)
      prefetch(indices[k].data, (i + kAheadPositions) * indices[k].step);
    prefetch(values, (i + kAheadPositions) * values_step);
    if (values_step > kLine / kGroup) {
      prefetch(values, (i + kAheadPositions + kGroup / 2) * values_step);
    }
    if (values_step > 2 * kLine / kGroup) {
      prefetch(values, (i + kAheadPositions + kGroup / 4) * values_step);
      prefetch(values, (i + kAheadPositions + kGroup / 4 * 3) * values_step);
    }
    if (i >= prefetch_end) return;
#pragma GCC unroll 8
    for (int j = 0; j < kGroup; ++j) {
      uint64_t offset;
      any_offset<false>(i + kAheadRows + j, offset);
      prefetch(input, offset);
    }
  }
};

PYPTO_INLINE bool all_equal(const uint64_t (&offsets)[kGroup]) {
  uint64_t differences = 0;
#pragma GCC unroll 8
  for (int j = 1; j < kGroup; ++j) differences |= offsets[j] ^ offsets[0];
  return differences == 0;
}

// The common case.
//
//   for each whole group:
//     work out its offsets, or return where it starts if an entry is negative or out of bounds
//     write its rows in order
template <class Writer, class Index, int Count, int Dense>
__attribute__((noinline)) int64_t write_plain_groups(const Scatter& job) {
  const Operands<Index, Count, Dense> operands(job);
  char* const input = operands.input;
  const int64_t count = job.count;
  int64_t i = 0;
  for (; i + kGroup <= count; i += kGroup) {
    operands.look_ahead(i);
    uint64_t offsets[kGroup];
#pragma GCC unroll 8
    for (int j = 0; j < kGroup; ++j) {
      if (!operands.plain_offset(i + j, offsets[j])) return i;
    }
    if (!Writer::kCopies && __builtin_expect(offsets[0] == offsets[kGroup - 1], 0) &&
        all_equal(offsets)) {
      // One place over and over: its sum stays in a register, and waits for no store.
      char row[Writer::kBytes];
      std::memcpy(row, input + offsets[0], sizeof(row));
      for (int j = 0; j < kGroup; ++j) Writer::write(row, operands.row(i + j));
      std::memcpy(input + offsets[0], row, sizeof(row));
      continue;
    }
#pragma GCC unroll 8
    for (int j = 0; j < kGroup; ++j) Writer::write(input + offsets[j], operands.row(i + j));
  }
  return i;
}

// Goes on from position `i`, ignoring what is out of bounds. Returns how far whole groups reach.
//
//   for each whole group:
//     give each row its place's address, or that of a sink if an entry is out of bounds
//     write its rows in order
template <class Writer, class Index, int Count, int Dense>
__attribute__((noinline)) int64_t write_padded_groups(const Scatter& job, int64_t i) {
  const Operands<Index, Count, Dense> operands(job);
  const int64_t count = job.count;
  // With contiguous operands, x86 has registers left for four addresses. The others spill anyway.
  constexpr int kBatch = Dense ? 4 : kGroup;
  // Ignored rows land here, each in a slot of its own so that their sums form no chain.
  alignas(kLine) char sink[kBatch][Writer::kBytes] = {};
  for (; i + kGroup <= count; i += kGroup) {
    operands.look_ahead(i);
#pragma GCC unroll 2
    for (int first = 0; first < kGroup; first += kBatch) {
      uintptr_t addresses[kBatch];
#pragma GCC unroll 8
      for (int j = 0; j < kBatch; ++j) addresses[j] = operands.address_or(i + first + j, sink[j]);
#pragma GCC unroll 8
      for (int j = 0; j < kBatch; ++j) {
        Writer::write(reinterpret_cast<char*>(addresses[j]), operands.row(i + first + j));
      }
    }
  }
  return i;
}

// Goes on from position `i`, one at a time, and takes any entry.
template <class Writer, class Index, int Count>
__attribute__((noinline)) bool write_singly(const Scatter& job, int64_t i) {
  const Operands<Index, Count, 0> operands(job);
  const int64_t count = job.count;
  for (; i < count; ++i) {
    uint64_t offset;
    if (i < operands.prefetch_end) {
      operands.template any_offset<true>(i + kAheadRows, offset);
      prefetch(operands.input, offset);
    }
    if (operands.template any_offset<true>(i, offset)) {
      Writer::write(operands.input + offset, operands.row(i));
    } else if (job.indices[0].outside != Outside::Skip) {
      return false;
    }
  }
  return true;
}

template <class Writer, class Index, int Count, int Dense, bool Padded>
bool scatter(const Scatter& job) {
  int64_t i = write_plain_groups<Writer, Index, Count, Dense>(job);
  if constexpr (Padded) i = write_padded_groups<Writer, Index, Count, Dense>(job, i);
  return write_singly<Writer, Index, Count>(job, i);
}

//   for each position: copy its place's row into values, or as for a ScatterKernel if it is outside
template <class Writer, class Index, int Count, int Dense>
bool gather(const Scatter& job) {
  const Operands<Index, Count, Dense> operands(job);
  const int64_t count = job.count;
  const auto copy = [&](int64_t i, uint64_t offset) {
    Writer::write(const_cast<char*>(operands.row(i)), operands.input + offset);
  };
  for (int64_t i = 0; i < count;) {
    uint64_t offset;
    for (bool plain = true; plain && i + kGroup <= count;) {
      operands.look_ahead(i);
#pragma GCC unroll 8
      for (int j = 0; j < kGroup; ++j) {
        if (!(plain = operands.plain_offset(i, offset))) break;
        copy(i++, offset);
      }
    }
    // Negative entries come in no predictable order, so a stretch is taken with no branch on them.
    for (const int64_t end = least(i + kAheadPositions, count); i < end; ++i) {
      if (operands.template any_offset<true>(i, offset)) {
        copy(i, offset);
      } else if (job.indices[0].outside != Outside::Skip) {
        return false;
      }
    }
  }
  return true;
}

// The scatter loop that `form` names. R, T and Bytes must be the form's reduction, type and width.
template <class R, class T, int Bytes>
ScatterKernel scatter_for(const ScatterForm& form) {
  using Writer = Fixed<OpFor<R, T>, Bytes>;
  const auto choose = [&]<class Index, int Count>(Index, Width<Count>) -> ScatterKernel {
    if (form.loop == Loop::Scatter) return scatter<Writer, Index, Count, 0, /*Padded=*/false>;
    if (form.loop == Loop::Padded) return scatter<Writer, Index, Count, 0, /*Padded=*/true>;
    if constexpr (has_dense_scatter<R>(Bytes / sizeof(T))) {
      if (form.loop == Loop::DenseScatter)
        return scatter<Writer, Index, Count, Bytes, /*Padded=*/false>;
      if (form.loop == Loop::DensePadded)
        return scatter<Writer, Index, Count, Bytes, /*Padded=*/true>;
    }
    if constexpr (std::is_same_v<R, Overwrite>) {
      if (form.loop == Loop::Gather) return gather<Writer, Index, Count, 0>;
      if (form.loop == Loop::DenseGather) return gather<Writer, Index, Count, Bytes>;
    }
    return nullptr;
  };
  return with_scatter_indices(form.index_type, form.index_count, choose);
}

}  // namespace
}  // namespace pypto::core
