// Note [Buckets]
//
// Serial order matters only among the positions of one place. So the places are hashed into
// buckets, each bucket is given to one thread, and that thread takes its positions in their first
// order:
//
//   count:  each sorter reads its even share of the positions, checks them, keeps their places, and
//           counts them by bucket. A bad index ends the call here, with nothing written
//   share:  the buckets are laid end to end and cut into equal work (bucket_shares)
//   deal:   each sorter appends a record for each of its positions to that bucket's list. Within a
//           list the sorters' stretches follow one another, so the sort is stable
//   write:  each thread writes its lists
//
// With places 5 2 5 7 | 2 5 for two sorters, and buckets {2, 7} and {5}, the lists of (place,
// position) are (2,1) (7,3) | (2,4) and (5,0) (5,2) | (5,5).
//
// Each index is read once and sorted once, however many threads there are. BucketRule varies this
// in two ways. If the lists are not `separate`, all of a thread's buckets share one, and values is
// read from front to back. If rows are `carried`, the record holds the row in place of its
// position, and values is read only in order, while dealing.
#include "core/cpu/buckets.h"

#include <atomic>
#include <utility>

#include "core/cpu/lookup.h"
#include "core/cpu/writer.h"
#include "core/plan/shares.h"
#include "core/record.h"

namespace pypto::core {
namespace {

class BucketSort {
 public:
  explicit BucketSort(const Job& job)
      : job_(job),
        rule_(job.schedule.buckets),
        buckets_(int64_t{1} << rule_.bits),
        record_bytes_(record_bytes(rule_.carried_bytes)),
        scratch_(job.runtime().allocate(job.layout().positions * (kPlaceBytes + record_bytes_))),
        records_(scratch_.get() + job.layout().positions * kPlaceBytes),
        counts_(rule_.sorters * counts_per_sorter(rule_)) {}

  bool run() {
    if (!count()) return false;
    std::vector<int64_t> totals(buckets_);
    for (int64_t sorter = 0; sorter < rule_.sorters; ++sorter) {
      for (int64_t bucket = 0; bucket < buckets_; ++bucket) {
        totals[bucket] += counts(sorter)[bucket];
      }
    }
    const auto shares = bucket_shares(job_.schedule, totals);
    lay_out_lists(shares);
    deal();
    return run_writers(job_, [&](int64_t thread, Writer& writer) {
      for (const Share& share : shares[thread]) write(share, writer);
      return true;
    });
  }

 private:
  uint32_t* counts(int64_t sorter) { return counts_.data() + sorter * counts_per_sorter(rule_); }
  int32_t* places() const { return reinterpret_cast<int32_t*>(scratch_.get()); }
  BucketHash hash() const { return {.shift = rule_.shift, .bits = rule_.bits}; }
  Range share_of(int64_t sorter) const {
    return even_part(job_.layout().positions, rule_.sorters, sorter);
  }

  bool count() {
    std::atomic<bool> inside = true;
    job_.runtime().parallel(rule_.sorters, [&](int64_t sorter) {
      int64_t block[kBlockCapacity];
      const auto visit = [&](Range batch) {
        if (!locate(job_, batch, block) && !job_.problem.update.skips()) return false;
        job_.kernels().count_buckets(block, batch.size(), hash(), places() + batch.begin,
                                     counts(sorter));
        return true;
      };
      if (!for_each_batch(job_, share_of(sorter), job_.schedule.block, visit)) inside = false;
    });
    return inside;
  }

  // Names each list after its first bucket, and turns the counts into each sorter's cursors.
  void lay_out_lists(const std::vector<std::vector<Share>>& shares) {
    list_of_bucket_.resize(buckets_ + 1);
    for (int64_t bucket = 0; bucket <= buckets_; ++bucket) list_of_bucket_[bucket] = bucket;
    if (!rule_.separate) {
      for (const auto& of_thread : shares) {
        for (const Share& share : of_thread) merge(share.buckets);
      }
    }
    starts_.resize(buckets_ + 1);
    uint32_t next = 0;
    for (int64_t list = 0; list <= buckets_; ++list) {
      starts_[list] = next;
      for (int64_t sorter = 0; sorter < rule_.sorters; ++sorter) {
        next += std::exchange(counts(sorter)[list], next);
      }
    }
  }

  void merge(Range buckets) {
    for (int64_t bucket = buckets.begin + 1; bucket < buckets.end; ++bucket) {
      list_of_bucket_[bucket] = buckets.begin;
      for (int64_t sorter = 0; sorter < rule_.sorters; ++sorter) {
        counts(sorter)[buckets.begin] += std::exchange(counts(sorter)[bucket], 0);
      }
    }
  }

  void deal() {
    job_.runtime().parallel(rule_.sorters, [&](int64_t sorter) {
      const Range share = share_of(sorter);
      const Deal call{.places = places(),
                      .first = share.begin,
                      .count = share.size(),
                      .hash = hash(),
                      .list_of_bucket = list_of_bucket_.data(),
                      .cursors = counts(sorter),
                      .records = records_,
                      .values = job_.values,
                      .values_step = job_.values_unit(),
                      .carried_bytes = rule_.carried_bytes};
      job_.kernels().deal(call);
    });
  }

  void write(const Share& share, Writer& writer) const {
    const Range all{starts_[share.buckets.begin], starts_[share.buckets.end]};
    job_.note(rule_.separate ? Path::SeparateLists : Path::SharedLists);
    job_.note(Path::Carried, rule_.carried_bytes > 0);
    job_.note(Path::PartedBucket, share.columns.size() < job_.layout().columns);
    if (rule_.carried_bytes > 0) return write_carried(all);
    if (!job_.problem.precise) return write_list(all, share.columns, writer);
    // Flushing after each list keeps the sums few enough to stay in cache.
    for (int64_t list = share.buckets.begin; list < share.buckets.end; ++list) {
      write_list({starts_[list], starts_[list + 1]}, share.columns, writer);
      writer.flush(share.columns);
    }
  }

  void write_list(Range list, Range columns, Writer& writer) const {
    const auto record = [first = records_](int64_t i) { return first + i * record_bytes(0); };
    const int64_t length = std::min(job_.schedule.tile.positions, job_.schedule.block);
    Block block;
    for (int64_t begin = list.begin; begin < list.end; begin += length) {
      const int64_t count = block.count = std::min(length, list.end - begin);
      for (int64_t i = 0; i < count; ++i) {
        block.to[i] = load<int32_t>(record(begin + i));
        block.from[i] = load<int32_t>(record(begin + i) + kPlaceBytes);
      }
      if (count == list.size()) {
        writer.write_whole(block, columns);
      } else {
        writer.write(block, columns);
      }
    }
  }

  // The records are an int32 index tensor, with its values between the entries.
  void write_carried(Range list) const {
    const char* const first = records_ + list.begin * record_bytes_;
    const Entries places{.data = first,
                         .step = record_bytes_,
                         .type = Number::Int32,
                         .size = job_.layout().places,
                         .stride = job_.unit_bytes(),
                         .outside = Outside::Refuse};
    const Scatter call{.input = job_.input,
                       .values = first + kPlaceBytes,
                       .values_step = record_bytes_,
                       .indices = {places, {}},
                       .count = list.size(),
                       .prefetch = job_.schedule.prefetch};
    scatter_kernel(job_, call, /*index_count=*/1)(call);
  }

  const Job& job_;
  const BucketRule& rule_;
  const int64_t buckets_;
  const int64_t record_bytes_;
  // The places, then the records.
  const Runtime::Buffer scratch_;
  char* const records_;
  std::vector<uint32_t> counts_;
  std::vector<uint32_t> list_of_bucket_;
  std::vector<uint32_t> starts_;
};

}  // namespace

bool by_buckets(const Job& job) { return BucketSort(job).run(); }

}  // namespace pypto::core
