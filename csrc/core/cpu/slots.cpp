#include "core/cpu/slots.h"

#include "core/kernels/kernels.h"

namespace pypto::core {

size_t Slots::find(int64_t place) const {
  const uint64_t mask = table_.size() - 1;
  uint64_t at = uint64_t(place) * 0xD6E8FEB86659FD93 >> __builtin_clzll(mask);
  while (table_[at].place != place && table_[at].place != kNowhere) at = (at + 1) & mask;
  return at;
}

void Slots::grow() {
  const size_t entries = std::max<size_t>(64, 2 * table_.size());
  // The old table goes first, so that the two are never held at once.
  table_ = std::vector<Entry>();
  place_of_slot_.reserve(entries / 2);
  table_.assign(entries, {.place = kNowhere, .slot = 0});
  for (int64_t slot = 0; slot < size(); ++slot) {
    table_[find(place_of_slot_[slot])] = {.place = place_of_slot_[slot], .slot = slot};
  }
}

int64_t Slots::slot_of(int64_t place) {
  if (2 * place_of_slot_.size() >= table_.size()) grow();
  Entry& entry = table_[find(place)];
  if (entry.place == kNowhere) {
    entry = {.place = place, .slot = size()};
    place_of_slot_.push_back(place);
  }
  return entry.slot;
}

int64_t Slots::known_slot(int64_t place) const {
  if (table_.empty()) return kNowhere;
  const Entry& entry = table_[find(place)];
  return entry.place == kNowhere ? kNowhere : entry.slot;
}

void Slots::clear() {
  // Taking the places out in reverse leaves every earlier one where a search finds it.
  for (; !place_of_slot_.empty(); place_of_slot_.pop_back()) {
    table_[find(place_of_slot_.back())].place = kNowhere;
  }
}

}  // namespace pypto::core
