// The two passes of a stable counting sort by destination. See Note [Buckets].
#pragma once

#include "core/kernels/ops.h"
#include "core/record.h"

namespace pypto::core {
namespace {

// Buckets are worked out for this many places at a time, in vector registers.
constexpr int64_t kSortChunk = 64;

// Multiplying by 2^32 over the golden ratio spreads any arithmetic progression well.
PYPTO_INLINE uint32_t bucket_of(int32_t place, BucketHash hash) {
  const uint32_t bucket = (uint32_t(place) >> hash.shift) * 2654435769u >> (32 - hash.bits);
  return place < 0 ? 1u << hash.bits : bucket;
}

void count_buckets(const int64_t* __restrict places, int64_t count, BucketHash hash,
                   int32_t* __restrict kept, uint32_t* __restrict counts) {
  for (int64_t begin = 0; begin < count; begin += kSortChunk) {
    const int64_t size = least(kSortChunk, count - begin);
    uint32_t buckets[kSortChunk];
    for (int64_t i = 0; i < size; ++i) {
      kept[begin + i] = int32_t(places[begin + i]);
      buckets[i] = bucket_of(int32_t(places[begin + i]), hash);
    }
#pragma GCC unroll 8
    for (int64_t i = 0; i < size; ++i) ++counts[buckets[i]];
  }
}

template <int Carried>
void deal_as(const Deal job) {
  constexpr int64_t kRecord = record_bytes(Carried);
  for (int64_t begin = job.first; begin < job.first + job.count; begin += kSortChunk) {
    const int64_t size = least(kSortChunk, job.first + job.count - begin);
    uint32_t slots[kSortChunk];
    for (int64_t i = 0; i < size; ++i) slots[i] = bucket_of(job.places[begin + i], job.hash);
    // Taking the slots first keeps the cursors' loads from waiting for the records' stores.
#pragma GCC unroll 8
    for (int64_t i = 0; i < size; ++i) slots[i] = job.cursors[job.list_of_bucket[slots[i]]]++;
#pragma GCC unroll 8
    for (int64_t i = 0; i < size; ++i) {
      char* const record = job.records + slots[i] * kRecord;
      const int64_t position = begin + i;
      prefetch_into_l1(record, kLine);
      store(record, job.places[position]);
      if constexpr (Carried == 0) {
        store(record + kPlaceBytes, int32_t(position));
      } else {
        std::memcpy(record + kPlaceBytes, job.values + position * job.values_step, Carried);
      }
    }
  }
}

void deal(const Deal& job) {
  if (job.carried_bytes == 0) return deal_as<0>(job);
  with_word(job.carried_bytes, [&](auto word) { deal_as<sizeof(word)>(job); });
}

}  // namespace
}  // namespace pypto::core
