#include "core/cpu/place_list.h"

#include <atomic>
#include <cstring>

#include "core/cpu/positions.h"
#include "core/prefetch.h"

namespace pypto::core {
namespace {

// About one memory latency of positions.
constexpr int64_t kSieveAhead = 24;

Runtime::Buffer zeroed(const Job& job, int64_t bytes) {
  const Runtime::Buffer buffer = job.runtime().allocate(bytes);
  std::memset(buffer.get(), 0, bytes);
  return buffer;
}

// These two return the number of entries that are left.
template <class Place>
int64_t sieve_by_bits(const Job& job, Place* __restrict entries) {
  // Place n has bit n + 1. kNowhere has bit 0, and counts as met.
  const Runtime::Buffer buffer = zeroed(job, (job.layout().places / 64 + 1) * sizeof(uint64_t));
  auto* __restrict const met = reinterpret_cast<uint64_t*>(buffer.get());
  met[0] = 1;
  int64_t kept = 0;
  for (int64_t p = job.layout().positions; p-- > 0;) {
    if (p >= kSieveAhead) prefetch(buffer.get(), uint64_t(entries[p - kSieveAhead] + 1) / 8);
    const uint64_t bit = int64_t{entries[p]} + 1;
    const uint64_t word = met[bit / 64];
    const auto known = Place(word >> bit % 64 & 1);
    met[bit / 64] = word | uint64_t{1} << bit % 64;
    entries[p] |= -known;
    kept += 1 - known;
  }
  return kept;
}

template <class Place>
int64_t sieve_by_hash(const Job& job, Place* entries, int64_t slots) {
  const Runtime::Buffer buffer = zeroed(job, slots * sizeof(uint32_t));
  // One more than a position, or 0 for an empty slot.
  auto* const met = reinterpret_cast<uint32_t*>(buffer.get());
  const auto home = [&](Place place) {
    const uint64_t mixed = uint64_t(place) * 0x9E3779B97F4A7C15;
    return int64_t(((mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93 >> 32) * slots >> 32);
  };
  int64_t kept = 0;
  for (int64_t p = job.layout().positions; p-- > 0;) {
    if (p >= kSieveAhead) prefetch(buffer.get(), home(entries[p - kSieveAhead]) * sizeof(uint32_t));
    const Place place = entries[p];
    if (place == kNowhere) continue;
    int64_t at = home(place);
    while (met[at] != 0 && entries[met[at] - 1] != place) at = at + 1 == slots ? 0 : at + 1;
    if (met[at] != 0) {
      entries[p] = kNowhere;
    } else {
      met[at] = uint32_t(p + 1);
      ++kept;
    }
  }
  return kept;
}

template <class Place>
std::optional<int64_t> list_as(const Job& job, Place* entries, bool last_only) {
  const int64_t positions = job.layout().positions, checkers = job.schedule.checkers;
  std::atomic<int64_t> outside = 0;
  job.runtime().parallel(checkers, [&](int64_t checker) {
    int64_t places[kBlockCapacity];
    for_each_batch(job, even_part(positions, checkers, checker), job.schedule.block,
                   [&](Range batch) {
                     if (!locate(job, batch, places))
                       outside += std::count(places, places + batch.size(), kNowhere);
                     std::copy_n(places, batch.size(), entries + batch.begin);
                     return true;
                   });
  });
  if (outside > 0 && !job.problem.update.skips()) return std::nullopt;
  if (!last_only) return outside;
  const int64_t slots = sieve_slots(job.layout());
  job.note(slots > 0 ? Path::HashedSieve : Path::Sieve);
  return positions - (slots > 0 ? sieve_by_hash(job, entries, slots) : sieve_by_bits(job, entries));
}

}  // namespace

std::optional<int64_t> list_places(const Job& job, const PlaceList& list) {
  if (list.type == Number::Int32) {
    return list_as(job, static_cast<int32_t*>(list.entries), list.last_only);
  }
  return list_as(job, static_cast<int64_t*>(list.entries), list.last_only);
}

}  // namespace pypto::core
