// Checking indices and turning them into places. The loops have no branches, so they vectorise.
#pragma once

#include "core/kernels/ops.h"
#include "core/plan/thresholds.h"

namespace pypto::core {
namespace {

template <class Index, bool First, bool Contiguous>
bool locate_as(const Entries& entries, int64_t count, int64_t* __restrict places) {
  const char* const data = entries.data;
  const int64_t step = Contiguous ? sizeof(Index) : entries.step;
  const uint64_t size = entries.size;
  const uint64_t stride = entries.stride;
  const uint64_t wrap = entries.outside == Outside::Wrap && std::is_signed_v<Index> ? size : 0;
  int64_t seen = 0;
  const auto loop = [&](auto scale) __attribute__((always_inline)) {
    for (int64_t i = 0; i < count; ++i) {
      const auto entry = int64_t(load<Index>(data + i * step));
      const uint64_t index = uint64_t(entry) + (wrap & uint64_t(entry >> 63));
      const int64_t before = First ? 0 : places[i];
      // The sign bit says that the index is negative, too large, or follows a bad one.
      const int64_t bad = int64_t(index | (size - 1 - index) | uint64_t(before)) >> 63;
      places[i] = int64_t(uint64_t(before) + scale(index)) | bad;
      seen |= bad;
    }
  };
  if (stride == 1) {
    loop([](uint64_t index) { return index; });
  } else if ((size | stride) >> 32 == 0) {
    loop([&](uint64_t index) { return uint64_t(uint32_t(index)) * uint32_t(stride); });
  } else {
    loop([&](uint64_t index) { return index * stride; });
  }
  return seen == 0;
}

bool locate(const Entries& entries, int64_t count, bool first, int64_t* places) {
  const auto as = [&]<class Index>(Index) {
    if (entries.step == sizeof(Index)) {
      // The next block comes only after this one's rows, by when the hardware has lost the thread.
      const int64_t bytes = count * sizeof(Index);
      for (int64_t at = 0; at < bytes; at += kLine) prefetch(entries.data, bytes + at);
      return first ? locate_as<Index, true, true>(entries, count, places)
                   : locate_as<Index, false, true>(entries, count, places);
    }
    if (first) std::memset(places, 0, count * sizeof(int64_t));
    return locate_as<Index, false, false>(entries, count, places);
  };
  return with_integer(entries.type, as);
}

bool list(const Entries& entries, int64_t count, int32_t* __restrict places) {
  // Most blocks have nothing to wrap, skip or refuse.
  const auto is_plain = [&]<class Index>(Index) {
    if (entries.type != kNumberOf<Index> || entries.step != sizeof(Index)) return false;
    using Bits = std::make_unsigned_t<Index>;
    const Bits last = entries.size - 1;
    const char* const data = entries.data;
    Bits signs = 0;
    for (int64_t i = 0; i < count; ++i) {
      const auto entry = load<Bits>(data + i * sizeof(Bits));
      signs |= entry | (last - entry);
      places[i] = int32_t(entry);
    }
    return Index(signs) >= 0;
  };
  if (is_plain(int64_t{}) || is_plain(int32_t{})) return true;
  int64_t wide[kBlockCapacity];
  const bool inside = locate(entries, count, /*first=*/true, wide);
  for (int64_t i = 0; i < count; ++i) places[i] = int32_t(wide[i]);
  return inside;
}

}  // namespace
}  // namespace pypto::core
