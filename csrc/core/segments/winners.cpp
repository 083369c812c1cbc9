//   narrow rows: each thread plays its share of the positions into a table of leaders of its own,
//                and the later tables are then played into the first
//   other rows:  sort (Note [Segments]), and play each segment into one row of leaders
#include "core/segments/winners.h"

#include <vector>

#include "core/plan/shares.h"
#include "core/prefetch.h"
#include "core/segments/sort.h"

namespace pypto::core {
namespace {

constexpr int kContestColumns = 256;
constexpr int32_t kNobody = -1;

template <class T, bool Greatest>
class Contest {
 public:
  Contest(const Winners& call, const Machine& machine) : call_(call), machine_(machine) {}

  void run() const {
    const int64_t row = call_.width * sizeof(T);
    // Only a sort tells which places are selected. It also needs no table larger than the call.
    const bool sorts = call_.keeps_limit || call_.index.size > call_.positions ||
                       row >= machine_.target.thresholds.min_sorted_contest_bytes;
    if (call_.width == 1) return sorts ? by_segments(Width<1>{}) : by_tables(Width<1>{});
    sorts ? by_segments(call_.width) : by_tables(call_.width);
  }

 private:
  using Key = std::conditional_t<kIsFloating<T>, Computed<T>, T>;

  Key limit() const {
    if constexpr (kIsFloat16<T>) {
      const T infinity = T::limit(/*negative=*/Greatest);
      return call_.keeps_limit ? infinity : std::bit_cast<T>(uint16_t(infinity.bits - 1));
    } else {
      return Greatest ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
    }
  }

  // A branch on the outcome could not be foreseen.
  PYPTO_INLINE void play(Key& key, int32_t& leader, Key value, int32_t position) const {
    bool wins = Greatest ? value > key : value < key;
    if constexpr (std::is_integral_v<T>) wins |= (leader == kNobody) & !call_.start;
    leader ^= (leader ^ position) & -int32_t(wins);
    key = Greatest ? std::max(key, value) : std::min(key, value);
  }

  // These two take `count` elements of the results, from `first` on.
  PYPTO_INLINE void begin(int64_t first, auto count, Key* keys, int32_t* leaders) const {
    const T* const start = static_cast<const T*>(call_.start);
    for (int64_t c = 0; c < count; ++c) keys[c] = start ? Key(start[first + c]) : limit();
    for (int64_t c = 0; c < count; ++c) leaders[c] = kNobody;
  }

  PYPTO_INLINE void finish(int64_t first, auto count, const Key* keys, const int32_t* leaders,
                           bool keeps) const {
    T* __restrict const extremes = static_cast<T*>(call_.extremes) + first;
    int64_t* __restrict const winners = call_.winners + first;
    const auto none = uint32_t(call_.count), step = uint32_t(call_.step);
    const int32_t lost = keeps || call_.start ? kNobody - 1 : kNobody;
    for (int64_t c = 0; c < count; ++c) {
      using Bits = Word<sizeof(Key)>;
      extremes[c] = T(std::bit_cast<Key>(std::bit_cast<Bits>(keys[c]) & -Bits(leaders[c] != lost)));
    }
    if (call_.count == call_.positions) {
      for (int64_t c = 0; c < count; ++c) winners[c] = std::min(uint32_t(leaders[c]), none);
    } else {
      for (int64_t c = 0; c < count; ++c) {
        winners[c] = leaders[c] == kNobody ? none : uint32_t(leaders[c]) / step % none;
      }
    }
  }

  const T* values_of(int64_t layer) const {
    return static_cast<const T*>(call_.values) + layer * call_.positions * call_.width;
  }

  int64_t threads() const {
    return threads_for(call_.layers * call_.positions, call_.width * sizeof(T), machine_.target);
  }

  void play_share(int64_t layer, Range share, auto width, Key* __restrict keys,
                  int32_t* __restrict leaders) const {
    const Unsorted index = unsorted(call_.index, std::nullopt, call_.positions, machine_.kernels);
    const T* const values = values_of(layer);
    int32_t places[kBlockCapacity];
    for (int64_t first = share.begin; first < share.end; first += kBlockCapacity) {
      const int64_t end = std::min(first + kBlockCapacity, share.end);
      index.locate({first, end}, places);
      for (int64_t p = first; p < end; ++p) {
        const int64_t at = places[p - first] * int64_t{width};
        if (at < 0) continue;
        for (int64_t c = 0; c < width; ++c) {
          play(keys[at + c], leaders[at + c], values[p * width + c], int32_t(p));
        }
      }
    }
  }

  void by_tables(auto width) const {
    const int64_t size = call_.index.size * width, most = threads();
    const int64_t repaid =
        call_.positions / call_.index.size / machine_.target.thresholds.table_passes;
    const int64_t teams = std::min(most, call_.layers);
    const int64_t tables = teams > 1 ? 1 : std::clamp<int64_t>(repaid, 1, most);
    const int64_t pitch = round_up(size, kLine);
    const Runtime::Buffer room =
        machine_.runtime.allocate(teams * tables * pitch * (sizeof(Key) + sizeof(int32_t)));
    Key* const keys = reinterpret_cast<Key*>(room.get());
    int32_t* const leaders = reinterpret_cast<int32_t*>(keys + teams * tables * pitch);
    const auto fill = [&](int64_t layer, int64_t part, int64_t at) {
      begin(layer * size, size, keys + at, leaders + at);
      play_share(layer, even_part(call_.positions, tables, part), width, keys + at, leaders + at);
    };
    if (tables == 1) {
      return machine_.runtime.parallel(teams, [&](int64_t team) {
        for (int64_t layer = team; layer < call_.layers; layer += teams) {
          fill(layer, 0, team * pitch);
          finish(layer * size, size, keys + team * pitch, leaders + team * pitch, false);
        }
      });
    }
    machine_.runtime.parallel(tables, [&](int64_t part) { fill(0, part, part * pitch); });
    machine_.runtime.parallel(tables, [&](int64_t part) {
      const Range own = even_part(size, tables, part);
      for (int64_t later = pitch; later < tables * pitch; later += pitch) {
        for (int64_t i = own.begin; i < own.end; ++i) {
          play(keys[i], leaders[i], keys[later + i], leaders[later + i]);
        }
      }
      finish(own.begin, own.size(), keys + own.begin, leaders + own.begin, false);
    });
  }

  // Returns the entry after the place's segment, which may be empty.
  PYPTO_INLINE int64_t play_segment(const Segments& segments, int64_t entry, int64_t place,
                                    const T* values, int64_t first, auto count) const {
    Key keys[kContestColumns];
    int32_t leaders[kContestColumns];
    const int64_t ahead = count * sizeof(T) <= kLine ? kListPadding : kListPadding / 4;
    begin(first, count, keys, leaders);
    int64_t i = entry;
    for (; i < segments.count && segments.places[i] == place; ++i) {
      if (segments.order) {
        const uint64_t later = uint64_t(segments.order[i + ahead]) * call_.width * sizeof(T);
        for (size_t at = 0; at < count * sizeof(T); at += kLine) {
          prefetch(reinterpret_cast<const char*>(values), later + at);
        }
      }
      const auto position = int32_t(segments.position(i));
      const T* const row = values + position * call_.width;
      for (int64_t c = 0; c < count; ++c) play(keys[c], leaders[c], row[c], position);
    }
    finish(first, count, keys, leaders, call_.keeps_limit && i > entry);
    return i;
  }

  void play_segments(const Segments& segments, int64_t layer, Range places, auto width) const {
    const int32_t* const all = segments.places;
    int64_t entry = std::lower_bound(all, all + segments.count, places.begin) - all;
    const T* const values = values_of(layer);
    for (int64_t place = places.begin; place < places.end; ++place) {
      const int64_t first = (layer * call_.index.size + place) * width;
      const int64_t start = entry;
      for (int64_t column = 0; column < width; column += kContestColumns) {
        if constexpr (std::is_integral_v<decltype(width)>) {
          const int64_t count = std::min<int64_t>(width - column, kContestColumns);
          entry = play_segment(segments, start, place, values + column, first + column, count);
        } else {
          entry = play_segment(segments, start, place, values, first, width);
        }
      }
    }
  }

  void by_segments(auto width) const {
    Unsorted index = unsorted(call_.index, std::nullopt, call_.positions, machine_.kernels);
    index.must_rise = true;
    const SegmentLists lists = make_segments(index, /*sorts=*/true, machine_).value();
    const Segments segments = lists.view();
    const int64_t count = threads();
    const auto cut = [&](int64_t thread) -> int64_t {
      const int64_t entry = even_part(segments.count, count, thread).begin;
      if (thread == 0) return 0;
      return entry < segments.count ? std::max(segments.places[entry], 0) : call_.index.size;
    };
    machine_.runtime.parallel(count, [&](int64_t thread) {
      for (int64_t layer = 0; layer < call_.layers; ++layer) {
        play_segments(segments, layer, {cut(thread), cut(thread + 1)}, width);
      }
    });
  }

  const Winners call_;
  const Machine& machine_;
};

}  // namespace

void find_winners(const Winners& call, const Machine& machine) {
  with_type(call.number, [&]<class T>(T) {
    if constexpr (Max::kTuned<T>) {
      call.greatest ? Contest<T, true>(call, machine).run()
                    : Contest<T, false>(call, machine).run();
    }
  });
}

}  // namespace pypto::core
