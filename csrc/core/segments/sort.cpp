//   list:  each sorter reads its even share of the positions, checks them, keeps their places and
//          rows in 32 bits, and notes whether the places only rise or only fall
//   unless they do, for each digit of a place, from the lowest: count and deal (see dealer.h)
//
// Where a count for every place fits, a place is one digit. Only the order is then dealt, and the
// places are written out from their counts.
#include "core/segments/sort.h"

#include <atomic>
#include <utility>

#include "core/segments/dealer.h"
#include "core/segments/ends.h"

namespace pypto::core {
namespace {

int32_t* entries_of(const Runtime::Buffer& buffer) {
  return reinterpret_cast<int32_t*>(buffer.get());
}

bool locate_entries(Entries entries, Range positions, int32_t* out, const Kernels& kernels) {
  entries.data += positions.begin * entries.step;
  entries.stride = 1;
  return kernels.list(entries, positions.size(), out);
}

class Sort {
 public:
  Sort(const Unsorted& given, const Machine& machine)
      : given_(given),
        machine_(machine),
        rule_(make_segment_rule(given.positions, given.places, machine.target)),
        lists_{.places = new_list(),
               .order = nullptr,
               .rows = given.rows ? new_list() : nullptr,
               .count = given.positions} {}

  std::optional<SegmentLists> run(bool sorts) {
    if (!list(/*places=*/true)) return std::nullopt;
    if (!sorts || is_in_order()) return lists_;
    if (machine_.census) machine_.census->count(rule_.passes > 1 ? Path::Digits : Path::Counted);
    dealer_.emplace(rule_.sorters, rule_.digits, machine_.runtime);
    if (rule_.passes == 1) return by_counts(), lists_;
    return by_digits() ? std::optional(lists_) : std::nullopt;
  }

 private:
  Runtime::Buffer new_list() const {
    const Runtime::Buffer list = machine_.runtime.allocate(list_bytes(given_.positions));
    std::fill_n(entries_of(list) + given_.positions, kListPadding, 0);
    return list;
  }

  template <class Work>
  void on_sorters(int64_t count, Work work) const {
    machine_.runtime.parallel(rule_.sorters, [&](int64_t sorter) {
      work(sorter, even_part(count, rule_.sorters, sorter));
    });
  }

  bool list_block(Range block, bool with_places) const {
    const int64_t count = block.size();
    int32_t* const places = entries_of(lists_.places) + block.begin;
    if (with_places && !given_.locate(block, places) && !given_.skips) return false;
    if (!given_.rows) return true;
    int32_t* const rows = entries_of(lists_.rows) + block.begin;
    const bool inside = locate_entries(*given_.rows, block, rows, machine_.kernels);
    for (int64_t i = 0; i < count && !inside; ++i) {
      if (with_places) places[i] |= rows[i] >> 31;
      rows[i] = std::max(rows[i], 0);
    }
    return inside || given_.skips;
  }

  bool list(bool places) const {
    const int64_t length = std::min(machine_.target.thresholds.block_positions, kBlockCapacity);
    std::atomic<bool> inside = true;
    on_sorters(given_.positions, [&](int64_t /*sorter*/, Range share) {
      for (int64_t begin = share.begin; begin < share.end; begin += length) {
        if (list_block({begin, std::min(begin + length, share.end)}, places)) continue;
        inside = false;
        return;
      }
    });
    return inside;
  }

  bool is_in_order() const {
    std::atomic<bool> rises = false, falls = false;
    on_sorters(std::max<int64_t>(given_.positions - 1, 0), [&](int64_t /*sorter*/, Range share) {
      const int32_t* const places = entries_of(lists_.places);
      int32_t up = 0, down = 0;
      for (int64_t begin = share.begin; begin < share.end && !(up && down);
           begin += kBlockCapacity) {
        for (int64_t i = begin, end = std::min(begin + kBlockCapacity, share.end); i < end; ++i) {
          up |= places[i] < places[i + 1];
          down |= places[i] > places[i + 1];
        }
      }
      if (up) rises = true;
      if (down) falls = true;
    });
    return !(falls && (rises || given_.must_rise));
  }

  // Calls put(slot, entry) for each entry that is not skipped, in the order of their digits.
  void deal(auto digit, auto put) {
    const int32_t* const places = entries_of(lists_.places);
    dealer_->count(lists_.count, digit,
                   [&](Range share, auto tally) { tally(places + share.begin, share.size()); });
    lists_.count = dealer_->deal(places, lists_.count, digit, put);
  }

  // Returns the list that held them before.
  Runtime::Buffer sort_rows(Runtime::Buffer room) {
    const int32_t *const order = entries_of(lists_.order), *const rows = entries_of(lists_.rows);
    on_sorters(lists_.count, [&, to = entries_of(room)](int64_t /*sorter*/, Range share) {
      for (int64_t i = share.begin; i < share.end; ++i) to[i] = rows[order[i]];
    });
    return std::exchange(lists_.rows, room);
  }

  void by_counts() {
    lists_.order = new_list();
    deal([](int32_t place) { return place; },
         [order = entries_of(lists_.order)](int32_t slot, int64_t i) { order[slot] = int32_t(i); });
    if (given_.rows) lists_.places = sort_rows(lists_.places);
    const std::span<const int32_t> ends(dealer_->counts(rule_.sorters - 1), rule_.digits);
    on_sorters(lists_.count, [&](int64_t /*sorter*/, Range share) {
      places_from_ends(ends, share, entries_of(lists_.places));
    });
  }

  bool by_digits() {
    // The rows are listed again afterwards, so that there are never five lists.
    Runtime::Buffer other_places = given_.rows ? std::move(lists_.rows) : new_list(), other_order;
    for (int pass = 0; pass < rule_.passes; ++pass) {
      if (!other_order) other_order = new_list();
      const int32_t *const places = entries_of(lists_.places), *const order =
                                                                   entries_of(lists_.order);
      int32_t *const to_places = entries_of(other_places), *const to_order =
                                                               entries_of(other_order);
      const int32_t shift = pass * rule_.bits, mask = rule_.digits - 1;
      deal([=](int32_t place) { return place >> shift & mask; },
           [=](int32_t slot, int64_t i) {
             to_places[slot] = places[i];
             to_order[slot] = order ? order[i] : int32_t(i);
           });
      std::swap(lists_.places, other_places);
      std::swap(lists_.order, other_order);
    }
    if (!given_.rows) return true;
    lists_.rows = other_places;
    if (!list(/*places=*/false)) return false;
    sort_rows(other_order);
    return true;
  }

  const Unsorted& given_;
  const Machine& machine_;
  const SegmentRule rule_;
  SegmentLists lists_;
  std::optional<Dealer> dealer_;
};

}  // namespace

Unsorted unsorted(const Entries& index, const std::optional<Entries>& rows, int64_t positions,
                  const Kernels& kernels) {
  return {.positions = positions,
          .places = index.size,
          .locate = [index, &kernels](
                        Range block,
                        int32_t* places) { return locate_entries(index, block, places, kernels); },
          .rows = rows,
          .skips = index.outside == Outside::Skip};
}

std::optional<SegmentLists> make_segments(const Unsorted& given, bool sorts,
                                          const Machine& machine) {
  return Sort(given, machine).run(sorts);
}

Range segment_at(const Segments& segments, int64_t entry) {
  const int32_t *const first = segments.places, *const at = first + entry;
  const auto differs = [&](int32_t place) { return place != *at; };
  return {std::partition_point(first, at, differs) - first,
          std::partition_point(at, first + segments.count, std::not_fn(differs)) - first};
}

}  // namespace pypto::core
