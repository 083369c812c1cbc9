// Note [Buckets]
//
// Serial order matters only among the positions of one place. So the sort can stop after one digit,
// a hash of the place. Each such bucket is given to one thread, which takes its positions in their
// first order:
//
//   count:  the sorters check the positions, keep their places, and count them by bucket. A bad
//           index ends the call here, with nothing written
//   share:  the buckets are laid end to end and cut into equal work (bucket_shares)
//   deal:   the sorters append a record for each position to its bucket's list
//   write:  each thread writes its lists
//
// Each index is read once and sorted once, however many threads there are. BucketRule varies this
// in two ways. If the lists are not `separate`, all of a thread's buckets share one, and values is
// read from front to back. If rows are `carried`, the record holds the row in place of its
// position, and values is read only in order, while dealing.
#include "core/cpu/buckets.h"

#include <atomic>
#include <numeric>
#include <utility>

#include "core/cpu/lookup.h"
#include "core/cpu/writer.h"
#include "core/plan/shares.h"
#include "core/prefetch.h"
#include "core/record.h"
#include "core/segments/dealer.h"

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
        dealer_(rule_.sorters, buckets_, job.runtime()) {}

  bool run() {
    if (!count()) return false;
    std::vector<int64_t> totals(buckets_);
    for (int64_t sorter = 0; sorter < rule_.sorters; ++sorter) {
      for (int64_t bucket = 0; bucket < buckets_; ++bucket) {
        totals[bucket] += dealer_.counts(sorter)[bucket];
      }
    }
    const auto shares = bucket_shares(job_.schedule, totals);
    join_lists(shares);
    deal();
    return run_writers(job_, [&](int64_t thread, Writer& writer) {
      for (const Share& share : shares[thread]) write(share, writer);
      return true;
    });
  }

 private:
  int32_t* places() const { return reinterpret_cast<int32_t*>(scratch_.get()); }

  // Multiplying by 2^32 over the golden ratio spreads any arithmetic progression well.
  auto bucket_of() const {
    return [shift = rule_.shift, rest = 32 - rule_.bits](int32_t place) {
      return (uint32_t(place) >> shift) * 2654435769u >> rest;
    };
  }

  bool count() {
    std::atomic<bool> inside = true;
    dealer_.count(job_.layout().positions, bucket_of(), [&](Range share, auto tally) {
      int64_t block[kBlockCapacity];
      const auto visit = [&](Range batch) {
        if (!locate(job_, batch, block) && !job_.problem.update.skips()) return false;
        std::copy_n(block, batch.size(), places() + batch.begin);
        tally(places() + batch.begin, batch.size());
        return true;
      };
      if (!for_each_batch(job_, share, job_.schedule.block, visit)) inside = false;
    });
    return inside;
  }

  // A list is named after its first bucket, which takes the counts of the others.
  void join_lists(const std::vector<std::vector<Share>>& shares) {
    if (rule_.separate) return;
    list_of_bucket_.resize(buckets_);
    std::iota(list_of_bucket_.begin(), list_of_bucket_.end(), 0);
    for (const auto& of_thread : shares) {
      for (const Share& share : of_thread) join(share.buckets);
    }
  }

  void join(Range buckets) {
    for (int64_t bucket = buckets.begin + 1; bucket < buckets.end; ++bucket) {
      list_of_bucket_[bucket] = buckets.begin;
      for (int64_t sorter = 0; sorter < rule_.sorters; ++sorter) {
        dealer_.counts(sorter)[buckets.begin] += std::exchange(dealer_.counts(sorter)[bucket], 0);
      }
    }
  }

  // `rest(position)` is what follows the place in a record.
  void deal_records(auto list_of, auto rest) const {
    const auto put = [rest, places = places(), records = records_](int32_t slot, int64_t position) {
      const auto second = rest(position);
      char* const record = records + slot * record_bytes(sizeof(second));
      prefetch_into_l1(record, kLine);
      store(record, places[position]);
      store(record + kPlaceBytes, second);
    };
    dealer_.deal(places(), job_.layout().positions, list_of, put);
  }

  void deal() const {
    const auto itself = [](int64_t position) { return int32_t(position); };
    const auto list_of = [lists = list_of_bucket_.data(), bucket = bucket_of()](int32_t place) {
      return lists[bucket(place)];
    };
    if (!rule_.separate) return deal_records(list_of, itself);
    if (rule_.carried_bytes == 0) return deal_records(bucket_of(), itself);
    with_word(rule_.carried_bytes, [&]<class Word>(Word) {
      deal_records(bucket_of(),
                   [values = job_.values, step = job_.values_unit()](int64_t position) {
                     return load<Word>(values + position * step);
                   });
    });
  }

  int64_t start_of(int64_t list) const {
    return list == 0 ? 0 : dealer_.counts(rule_.sorters - 1)[list - 1];
  }

  void write(const Share& share, Writer& writer) const {
    const Range all{start_of(share.buckets.begin), start_of(share.buckets.end)};
    job_.note(rule_.separate ? Path::SeparateLists : Path::SharedLists);
    job_.note(Path::Carried, rule_.carried_bytes > 0);
    job_.note(Path::PartedBucket, share.columns.size() < job_.layout().columns);
    if (rule_.carried_bytes > 0) return write_carried(all);
    if (!job_.problem.precise) return write_list(all, share.columns, writer);
    // Flushing after each list keeps the sums few enough to stay in cache.
    for (int64_t list = share.buckets.begin; list < share.buckets.end; ++list) {
      write_list({start_of(list), start_of(list + 1)}, share.columns, writer);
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
  const Dealer dealer_;
  std::vector<uint32_t> list_of_bucket_;
};

}  // namespace

bool by_buckets(const Job& job) { return BucketSort(job).run(); }

}  // namespace pypto::core
