// One pass of a stable counting sort, which every sort here is made of:
//
//   count: each sorter counts its even share of the positions by a digit of their places
//   deal:  each sorter appends its positions to their digits' lists. Within a list the sorters'
//          stretches follow one another, so the sort is stable
//
// With digits 1 0 1 0 | 0 1 for two sorters, the lists of positions are 1 3 | 4 and 0 2 | 5.
#pragma once

#include <utility>

#include "core/cpu/machine.h"
#include "core/plan/segment_rule.h"

namespace pypto::core {

// A digit is a function from a place to a number below `digits`. A position whose place is negative
// is skipped, and its digit, which is still worked out, may be anything.
class Dealer {
 public:
  Dealer(int64_t sorters, int64_t digits, Runtime& runtime)
      : sorters_(sorters),
        digits_(digits),
        runtime_(runtime),
        counts_(runtime.allocate(counts_bytes(sorters, digits))) {}

  // Once the positions are dealt, a sorter's count is where its stretch of that list ends.
  int32_t* counts(int64_t sorter) const {
    return reinterpret_cast<int32_t*>(counts_.get() + counts_bytes(sorter, digits_));
  }

  // Calls list(share, tally) on each sorter, which calls tally(places, count) for all of its share.
  void count(int64_t positions, auto digit, auto list) const {
    runtime_.parallel(sorters_, [&](int64_t sorter) {
      int32_t* const own = counts(sorter);
      std::fill_n(own, digits_, 0);
      list(even_part(positions, sorters_, sorter), [=](const int32_t* places, int64_t count) {
        by_chunks(places, {0, count}, digit, [=](int64_t, int64_t size, const int32_t* digits) {
#pragma GCC unroll 8
          for (int64_t i = 0; i < size; ++i) {
            if (digits[i] >= 0) ++own[digits[i]];
          }
        });
      });
    });
  }

  // Calls put(slot, position) for each position that was counted, and returns their number.
  int32_t deal(const int32_t* places, int64_t positions, auto digit, auto put) const {
    int32_t next = 0;
    for (int64_t each = 0; each < digits_; ++each) {
      for (int64_t sorter = 0; sorter < sorters_; ++sorter) {
        next += std::exchange(counts(sorter)[each], next);
      }
    }
    runtime_.parallel(sorters_, [&](int64_t sorter) {
      deal_share(places, even_part(positions, sorters_, sorter), counts(sorter), digit, put);
    });
    return next;
  }

 private:
  // Works out the digits of a few positions at a time, in vectors. A skipped one's is -1.
  static void by_chunks(const int32_t* places, Range all, auto digit, auto visit) {
    constexpr int64_t kChunk = 64;
    for (int64_t begin = all.begin; begin < all.end; begin += kChunk) {
      const int64_t size = std::min(kChunk, all.end - begin);
      int32_t digits[kChunk];
      for (int64_t i = 0; i < size; ++i) {
        digits[i] = int32_t(digit(places[begin + i])) | places[begin + i] >> 31;
      }
      visit(begin, size, digits);
    }
  }

  // It takes copies of the functions, which the stores to the lists then cannot alias.
  static void deal_share(const int32_t* places, Range share, int32_t* cursors, auto digit,
                         auto put) {
    by_chunks(places, share, digit, [=](int64_t begin, int64_t size, int32_t* slots) {
    // Taking the slots first keeps the cursors' loads from waiting for the lists' stores.
#pragma GCC unroll 8
      for (int64_t i = 0; i < size; ++i) {
        slots[i] = slots[i] < 0 ? kNowhere : cursors[slots[i]]++;
      }
#pragma GCC unroll 4
      for (int64_t i = 0; i < size; ++i) {
        if (slots[i] >= 0) put(slots[i], begin + i);
      }
    });
  }

  const int64_t sorters_;
  const int64_t digits_;
  Runtime& runtime_;
  const Runtime::Buffer counts_;
};

}  // namespace pypto::core
