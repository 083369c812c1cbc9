#include "core/cpu/tables.h"

#include <atomic>
#include <cstring>

#include "core/cpu/ends.h"
#include "core/cpu/lookup.h"
#include "core/cpu/tally.h"
#include "core/cpu/writer.h"

namespace pypto::core {
namespace {

// L1 holds a part of each table at once.
constexpr int64_t kPartBytes = 4 * kKiB;

class Tables {
 public:
  explicit Tables(const Job& job)
      : job_(job),
        size_(job.problem.element_bytes()),
        elements_(job.schedule.table_bytes / size_),
        widening_(job.schedule.widened ? 2 : 1),
        pitch_(table_pitch(job.schedule)),
        scratch_(job.runtime().allocate((1 + widening_ * job.schedule.threads) * pitch_)),
        before_(scratch_.get()),
        first_(before_ + pitch_),
        precise_(job.problem.precise ? whole_table_kernels(job) : PreciseKernels{}) {}

  bool run() const {
    const int64_t threads = job_.schedule.threads, positions = job_.layout().positions;
    start_places(job_);
    std::atomic<bool> inside = true;
    job_.runtime().parallel(threads, [&](int64_t thread) {
      char* const table = first_ + thread * pitch_;
      thread == 0 ? copy_input() : fill_with_identity(job_.problem, table, elements_ * size_);
      if (!write(table, even_part(positions, threads, thread))) inside = false;
    });
    if (!inside) {
      // The index may only be beyond the part of input that the tables stand for.
      return job_.schedule.table_rows && check_indices(job_) &&
             Writer(job_, job_.input).write_positions({0, positions}, all_columns());
    }
    if (job_.problem.precise && job_.problem.update.averages()) divide_sums();
    job_.runtime().parallel(
        threads, [&](int64_t thread) { store_changes(even_part(elements_, threads, thread)); });
    return true;
  }

 private:
  Range all_columns() const { return {0, job_.layout().columns}; }

  // Calls visit(offset in input, row) for each part of these elements.
  void for_each_part(Range elements, auto visit) const {
    for (int64_t at = elements.begin; at < elements.end; at += kPartBytes / size_) {
      const int64_t length = std::min(kPartBytes / size_, elements.end - at);
      visit(at * size_, Row{.length = length, .input_step = size_, .values_step = size_});
    }
  }

  static void apply(RowsKernel kernel, char* to, const char* from, const Row& row) {
    const int64_t first = 0;
    kernel({to, &first, 0}, {from, &first, 0}, /*count=*/1, row);
  }

  void copy_input() const {
    for_each_part({0, elements_}, [&](int64_t at, const Row& row) {
      if (job_.problem.precise) {
        apply(precise_.widen, first_ + widening_ * at, job_.input + at, row);
        return apply(precise_.narrow, before_ + at, first_ + widening_ * at, row);
      }
      std::memcpy(before_ + at, job_.input + at, row.length * size_);
      std::memcpy(first_ + at, before_ + at, row.length * size_);
    });
  }

  bool write(char* table, Range positions) const {
    if (job_.problem.precise) return add_to_sums(positions);
    if (!job_.schedule.table_rows)
      return Writer(job_, table).write_positions(positions, all_columns());
    job_.note(Path::PartOfTable);
    std::vector<IndexOperand> indices(job_.indices.begin(), job_.indices.end());
    indices[0].entries.size = *job_.schedule.table_rows;
    indices[0].entries.outside = Outside::Refuse;
    Job within = job_;
    within.indices = indices;
    return Writer(within, table).write_positions(positions, all_columns());
  }

  Rows<char> sums_of(const Block& block, const Piece& piece) const {
    return {first_ + widening_ * piece.input_offset, block.to, widening_ * job_.unit_bytes()};
  }

  bool add_to_sums(Range positions) const {
    Block block;
    return for_each_batch(job_, positions, job_.schedule.block, [&](Range batch) {
      if (!read_block(job_, batch, block)) return false;
      if (block.count == 0) return true;
      const Sources sources(job_, block);
      for_each_piece(job_, all_columns(), [&](const Piece& piece) {
        sources.for_each_batch(piece,
                               [&](int64_t first, int64_t count, Rows<const char> from, Row row) {
                                 row.input_step *= widening_;
                                 precise_.add(sums_of(block, piece).after(first), from, count, row);
                               });
      });
      return true;
    });
  }

  void divide_sums() const {
    job_.tally->for_each_block(job_, [&](Block& block) {
      for_each_piece(job_, all_columns(), [&](const Piece& piece) {
        Row row = piece.row;
        row.input_step *= widening_;
        divide_kernel(job_, Number::Float, row)(sums_of(block, piece), block.from, block.count,
                                                row);
      });
    });
  }

  void store_changes(Range elements) const {
    for_each_part(elements, [&](int64_t at, const Row& row) {
      alignas(kLine) char rounded[kPartBytes];
      char* const after = job_.problem.precise ? rounded : first_ + at;
      if (job_.problem.precise) apply(precise_.narrow, after, first_ + widening_ * at, row);
      for (int64_t other = 1; other < job_.schedule.threads; ++other) {
        apply(rows_kernel(job_, row, Stores::Ordinary), after, after + other * pitch_, row);
      }
      job_.kernels().store_changes(job_.input + at, before_ + at, after, row.length * size_, size_);
    });
  }

  const Job& job_;
  const int64_t size_;
  const int64_t elements_;
  // An element of a table is so many times the size of input's.
  const int64_t widening_;
  const int64_t pitch_;
  const Runtime::Buffer scratch_;
  char* const before_;
  char* const first_;
  const PreciseKernels precise_;
};

}  // namespace

bool by_tables(const Job& job) { return Tables(job).run(); }

}  // namespace pypto::core
