// Numbers the places that are met, from 0 and in that order. Its memory follows their count.
#pragma once

#include <vector>

#include "core/plan/cpu_schedule.h"

namespace pypto::core {

class Slots {
 public:
  // The place's slot, which is a new one if it has none.
  int64_t slot_of(int64_t place);
  // kNowhere if it has none.
  int64_t known_slot(int64_t place) const;
  void clear();

  int64_t size() const { return std::ssize(place_of_slot_); }
  const int64_t* places() const { return place_of_slot_.data(); }

 private:
  struct Entry {
    int64_t place;
    int64_t slot;
  };
  static_assert(kBytesPerSlot == 2 * sizeof(Entry) + sizeof(int64_t));

  size_t find(int64_t place) const;
  void grow();

  // Open addressing, at most half full.
  std::vector<Entry> table_;
  std::vector<int64_t> place_of_slot_;
};

}  // namespace pypto::core
