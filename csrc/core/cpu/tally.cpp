#include "core/cpu/tally.h"

#include <atomic>

namespace pypto::core {
namespace {

// Calls visit(place) for each of these positions that is not skipped. False at a bad index.
template <class Visit>
bool for_each_place(const Job& job, Range positions, Visit visit) {
  return for_each_batch(job, positions, job.schedule.block, [&](Range batch) {
    int64_t places[kBlockCapacity];
    int64_t count = batch.size();
    if (!locate(job, batch, places)) {
      if (!job.problem.update.skips()) return false;
      count = 0;
      for (int64_t i = 0; i < batch.size(); ++i) count += (places[count] = places[i]) != kNowhere;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) visit(places[i]);
    return true;
  });
}

}  // namespace

bool Tally::take_dense(const Job& job) {
  const int64_t places = job.layout().places;
  const int64_t talliers = job.schedule.talliers;
  tables_ = job.runtime().allocate(talliers * places * sizeof(uint32_t));
  std::atomic<bool> inside = true;
  job.runtime().parallel(talliers, [&](int64_t tallier) {
    uint32_t* const table = reinterpret_cast<uint32_t*>(tables_.get()) + tallier * places;
    std::fill_n(table, places, 0);
    const auto count = [table](int64_t place) { ++table[place]; };
    if (!for_each_place(job, even_part(job.layout().positions, talliers, tallier), count)) {
      inside = false;
    }
  });
  return inside;
}

bool Tally::take_hashed(const Job& job) {
  return for_each_place(job, {0, job.layout().positions}, [&](int64_t place) {
    const int64_t slot = slots_.slot_of(place);
    if (slot == std::ssize(count_of_slot_)) count_of_slot_.push_back(0);
    ++count_of_slot_[slot];
  });
}

bool Tally::take(const Job& job) {
  schedule_ = &job.schedule;
  old_values_ = job.problem.update.include_self;
  switch (job.schedule.tallying) {
    case Tallying::None: job.note(Path::NoTally); return check_indices(job);
    case Tallying::Counts: job.note(Path::Counts); return take_dense(job);
    default: job.note(Path::HashedCounts); return take_hashed(job);
  }
}

int64_t Tally::divisor(int64_t place) const {
  int64_t count = 0;
  if (schedule_->tallying == Tallying::Hashed) {
    const int64_t slot = slots_.known_slot(place);
    if (slot != kNowhere) count = count_of_slot_[slot];
  } else {
    const auto* const tables = reinterpret_cast<const uint32_t*>(tables_.get());
    for (int64_t i = 0; i < schedule_->talliers; ++i) {
      count += tables[i * schedule_->layout.places + place];
    }
  }
  return count + old_values_;
}

void Tally::list_dense(Range places, Block& block) const {
  uint32_t totals[kBlockCapacity];
  const int64_t size = places.size();
  const uint32_t* table = reinterpret_cast<const uint32_t*>(tables_.get()) + places.begin;
  std::copy_n(table, size, totals);
  for (int64_t tallier = 1; tallier < schedule_->talliers; ++tallier) {
    table += schedule_->layout.places;
    for (int64_t i = 0; i < size; ++i) totals[i] += table[i];
  }
  const int64_t old_values = old_values_;
  int64_t kept = 0;
  for (int64_t i = 0; i < size; ++i) {
    block.to[kept] = places.begin + i;
    block.from[kept] = totals[i] + old_values;
    kept += totals[i] != 0;
  }
  block.count = kept;
}

void Tally::for_each_block(const Job& job, const std::function<void(Block&)>& visit) const {
  const Tallying tallying = job.schedule.tallying;
  const int64_t entries = tallying == Tallying::Hashed ? slots_.size() : job.layout().places;
  job.runtime().parallel(job.schedule.threads, [&](int64_t thread) {
    const Range share = even_part(entries, job.schedule.threads, thread);
    Block block;
    for (int64_t begin = share.begin; begin < share.end; begin += job.schedule.block) {
      const Range batch{begin, std::min(begin + job.schedule.block, share.end)};
      if (tallying == Tallying::Counts) {
        list_dense(batch, block);
      } else {
        block.count = batch.size();
        for (int64_t i = 0; i < block.count; ++i) {
          block.to[i] = slots_.places()[begin + i];
          block.from[i] = count_of_slot_[begin + i] + old_values_;
        }
      }
      if (block.count > 0) visit(block);
    }
  });
}

}  // namespace pypto::core
