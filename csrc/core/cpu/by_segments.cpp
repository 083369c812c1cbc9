//   unless the indices were prepared: check, list and perhaps sort them (Note [Segments])
//   cut the entries into equal shares, between two segments or through a hot one by columns
//   each thread: reduce its segments, in registers where there is such a loop
#include "core/cpu/by_segments.h"

#include <numeric>

#include "core/cpu/lookup.h"
#include "core/cpu/writer.h"
#include "core/plan/shares.h"
#include "core/record.h"

namespace pypto::core {
namespace {

// 0, 1, 2 and so on: the `order` of a block whose positions are sorted already.
constexpr auto kInOrder = [] {
  std::array<int32_t, kBlockCapacity + kListPadding> numbers{};
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}();

// An even split between the threads cuts some segments. Each of those becomes a bucket, and so does
// each stretch between them, so that bucket_shares can split the work.
std::vector<int64_t> edges_for(const Segments& segments, int64_t threads) {
  std::vector<int64_t> edges{0};
  for (int64_t thread = 1; thread < threads; ++thread) {
    const int64_t cut = even_part(segments.count, threads, thread).begin;
    if (cut < edges.back() || cut == segments.count) continue;
    const Range segment = segment_at(segments, cut);
    edges.insert(edges.end(), {segment.begin, segment.end});
  }
  edges.push_back(segments.count);
  return edges;
}

// Copies each entry's factor into one array, in sorted order. A loop that does nothing else has
// many loads under way at once, and the loop over rows then needs no list of positions.
class PackedFactors {
 public:
  explicit PackedFactors(int64_t element_bytes) : element_bytes_(element_bytes) {}

  // A null `order` stands for 0, 1, 2 and so on.
  const char* of(const char* factors, int64_t pitch, const int32_t* order, int64_t count) {
    if (!order && pitch == element_bytes_) return factors;
    packed_.resize(std::max<size_t>(packed_.size(), count * element_bytes_));
    with_word(element_bytes_, [=, to = packed_.data()]<class Word>(Word) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) {
        store(to + i * sizeof(Word), load<Word>(factors + (order ? order[i] : i) * pitch));
      }
    });
    return packed_.data();
  }

 private:
  const int64_t element_bytes_;
  std::vector<char> packed_;
};

void reduce_in_registers(const Job& job, const Segments& segments, Range entries, Range columns) {
  const Update& update = job.problem.update;
  const int64_t values_pitch = update.gather      ? job.derivation.values_pitch
                               : update.derives() ? job.values_steps[0]
                                                  : job.values_unit();
  const int64_t factors_pitch = update.derives() ? job.derivation.factors_steps[0] : 0;
  const SegmentKernel kernel = segment_kernel(job);
  const bool rounds_once = job.problem.precise.has_value();
  PackedFactors packed(job.problem.element_bytes());
  for (int64_t begin = entries.begin, end = 0; begin < entries.end; begin = end) {
    end = std::min(begin + job.schedule.block, entries.end);
    while (rounds_once && end < entries.end && segments.places[end] == segments.places[end - 1]) {
      ++end;
    }
    const int32_t* const in_order = rounds_once ? nullptr : kInOrder.data();
    const int32_t* const order = segments.order ? segments.order + begin : in_order;
    const int64_t first = segments.order ? 0 : begin;
    for_each_piece(job, columns, [&](const Piece& piece) {
      const char* factors = job.derivation.factors + piece.factors_offset + first * factors_pitch;
      if (job.schedule.segment_loop == Loop::WeightedSegments) {
        factors = packed.of(factors, factors_pitch, segments.order ? order : nullptr, end - begin);
      }
      kernel(
          {.places = segments.places + begin,
           .rows = segments.rows ? segments.rows + begin : order,
           .order = order,
           .count = end - begin,
           .input = job.input + piece.input_offset,
           .input_pitch = job.unit_bytes(),
           .values = job.values + piece.values_offset + (segments.rows ? 0 : first * values_pitch),
           .values_pitch = values_pitch,
           .factors = factors,
           .factors_pitch = factors_pitch,
           .bytes = piece.row.length * job.problem.element_bytes(),
           .singly = job.schedule.singly,
           .update = update});
    });
  }
}

void write_blocks(const Job& job, const Segments& segments, Range entries, Range columns,
                  Writer& writer) {
  Block block;
  for (int64_t begin = entries.begin, end = 0; begin < entries.end; begin = end) {
    end = std::min(begin + job.schedule.block, entries.end);
    // A block that ends where a segment does can be rounded at once, so few precise sums are held.
    bool is_whole = end == entries.end;
    if (job.problem.precise && job.schedule.sorts_segments && !is_whole) {
      const int64_t start = segment_at(segments, end).begin;
      if ((is_whole = start > begin)) end = start;
    }
    int32_t skipped = 0;
    for (int64_t i = begin; i < end; ++i) {
      skipped |= segments.places[i];
      block.to[i - begin] = segments.places[i];
      block.from[i - begin] = segments.position(i);
    }
    block.count = skipped < 0 ? drop_skipped(block.to, block.from, end - begin) : end - begin;
    if (segments.rows && !job.problem.precise && skipped >= 0) {
      writer.write_derived(block, Sources(job, block, segments.rows + begin), columns);
    } else {
      writer.write(block, columns);
    }
    if (is_whole) writer.flush(columns);
  }
}

}  // namespace

std::optional<SegmentLists> list_segments(const Job& job, bool sorts) {
  const auto rows =
      job.problem.update.gather ? std::optional(job.derivation.index.entries) : std::nullopt;
  const Entries& first = job.indices.front().entries;
  Unsorted given = unsorted(first, rows, job.layout().positions, job.kernels());
  if (job.indices.size() > 1 || job.position_sizes.size() > 1 || first.stride != 1) {
    given.places = job.layout().places;
    given.locate = [&](Range block, int32_t* places) {
      int64_t wide[kBlockCapacity];
      const bool inside = locate_places(job, block, wide);
      std::copy_n(wide, block.size(), places);
      return inside;
    };
  }
  return make_segments(given, sorts, job.machine);
}

bool by_segments(const Job& job) {
  job.note(Path::Prepared, job.segments);
  const std::optional<SegmentLists> lists =
      job.segments ? std::nullopt : list_segments(job, job.schedule.sorts_segments);
  if (!job.segments && !lists) return false;
  const Segments segments = job.segments ? *job.segments : lists->view();
  const std::vector<int64_t> edges = edges_for(segments, job.schedule.threads);
  std::vector<int64_t> counts(edges.size());
  std::adjacent_difference(edges.begin(), edges.end(), counts.begin());
  const auto shares = bucket_shares(job.schedule, Sizes(counts).subspan(1));
  return run_writers(job, [&](int64_t thread, Writer& writer) {
    for (const auto& [buckets, columns] : shares[thread]) {
      const Range entries{edges[buckets.begin], edges[buckets.end]};
      job.note(Path::PartedBucket, columns.size() < job.layout().columns);
      if (job.schedule.segment_loop) {
        reduce_in_registers(job, segments, entries, columns);
      } else {
        write_blocks(job, segments, entries, columns, writer);
      }
    }
    return true;
  });
}

}  // namespace pypto::core
