// The planner with no torch in sight, on random problems: small ones in detail, and absurd ones
// under UBSan.
#include <numeric>
#include <utility>

#include "core/plan/plan.h"
#include "core/plan/shares.h"
#include "draw.h"
#include "expect.h"

using namespace pypto::core;

namespace {

int64_t any_size() {
  const int64_t power = int64_t{1} << below(63);
  const int64_t choices[] = {below(4), 1 + below(40), power, power - 1, kHuge - below(2), 2, 3};
  return choices[below(std::size(choices))];
}

struct Drawn {
  Tile shape, tile;
  std::vector<IndexedAxis> indexed;
  std::vector<Axis> place;
  Problem problem;

  template <class Size>
  Drawn(Size size, bool wild) {
    shape.resize(1 + below(wild ? 6 : 4));
    for (int64_t& each : shape) each = size();
    problem.position_dim = wild ? below(shape.size()) : 0;
    problem.position_rank = wild ? below(shape.size() - problem.position_dim + 1) : 1;
    int64_t stride = 1;
    for (size_t dim = shape.size(); dim-- > 0;) {
      if (problem.counts_positions(dim)) continue;
      place.insert(place.begin(), {shape[dim], wild && below(3) == 0 ? size() : stride, stride});
      stride = times(stride, shape[dim]);
    }
    indexed.resize(1 + below(4));
    for (IndexedAxis& axis : indexed) {
      axis = {size(), stride, Number(int(Number::Int8) + below(8))};
      stride = times(stride, axis.size);
    }
    problem.shape = shape;
    problem.indexed = indexed;
    problem.place = place;
    problem.number = Number(below(kNumbers));
    problem.value_bytes = problem.element_bytes();
    problem.update = {.combine = Combine(below(below(2) ? 2 : std::size(kCombineNames))),
                      .outside = Outside(below(3)),
                      .unique = below(3) == 0};
    problem.update.include_self = problem.update.overwrites() || below(3) > 0;
    if (!problem.update.overwrites() && below(4) == 0) problem.precise = Number::Double;
    problem.sample = {.order = Order(below(3)),
                      .touched = {0, below(2) ? kHuge : std::max<int64_t>(size(), 1)},
                      .local = below(3) == 0};
    problem.values_step = 1;
    problem.self_overlap = wild && below(8) == 0;
    tile.resize(1 + below(std::min<size_t>(shape.size(), 4)));
    for (int64_t& each : tile) each = size();
    if (below(2)) problem.tile = tile;
    if (below(3) == 0) problem.view = size();
  }
};

Target any_target() {
  const char* const names[] = {"cpu", "cpu", "a2", "a3", "950pr", "950dt"};
  Target target = find_target(names[below(std::size(names))], below(2) ? 0 : 1 + below(128));
  if (below(20) == 0) target.thresholds = shrunken(target).thresholds;
  return target;
}

// Paints every tile onto values, and expects one coat everywhere.
void expect_exact_cover(const Problem& problem, const Plan& plan) {
  const auto [positions, columns] = extent_of(problem, problem.shape);
  std::vector<int> coats(positions * columns);
  for (int64_t number = 0; number < plan.num_tiles; ++number) {
    std::vector<int64_t> offsets{0};
    int64_t rest = number;
    for (size_t dim = 0; dim < plan.tile.size(); ++dim) {
      const int64_t pieces = count_pieces(problem, plan.tile, dim);
      const Range range = piece(problem, plan.tile, dim, rest % pieces);
      rest /= pieces;
      EXPECT(range.size() > 0 && range.size() <= plan.tile[dim]);
      if (dim == 0 && problem.view)
        EXPECT(range.begin / *problem.view == (range.end - 1) / *problem.view);
      std::vector<int64_t> inner;
      for (const int64_t outer : offsets) {
        for (int64_t i = range.begin; i < range.end; ++i)
          inner.push_back(outer * problem.shape[dim] + i);
      }
      offsets = inner;
    }
    for (const int64_t offset : offsets) ++coats.at(offset);
  }
  EXPECT(std::count(coats.begin(), coats.end(), 1) == std::ssize(coats));
}

void expect_sound(const Problem& problem, const Target& target, const Plan& plan) {
  const auto [positions, columns] = extent_of(problem, problem.shape);
  int64_t written = times(positions, columns);
  for (const IndexedAxis& axis : problem.indexed) written *= axis.size > 0;
  EXPECT(std::accumulate(plan.load.begin(), plan.load.end(), int64_t{0}) == written);
  EXPECT(!plan.load.empty() && std::ssize(plan.load) <= target.cores);
  if (target.npu || !problem.tile) EXPECT(plan.buffer_bytes <= target.buffer_bytes);
  const auto* npu = std::get_if<NpuSchedule>(&plan.schedule);
  if (npu && written > 0 && !npu->layout.elementwise && problem.position_rank <= 3) {
    EXPECT(npu->tiles == plan.num_tiles);
  }
  if (!target.npu && written > 0) {
    const int64_t visited = problem.self_overlap ? times(positions, columns) : positions;
    EXPECT(plan.scratch_bytes <= 16 * visited + 2 * kMiB * std::ssize(plan.load));
  }
}

void small_problems() {
  for (int round = 0; round < 1500; ++round) {
    const Drawn drawn([] { return 1 + below(9); }, false);
    const Target target = any_target();
    const Plan plan = make_plan(drawn.problem, target);
    expect_sound(drawn.problem, target, plan);
    expect_exact_cover(drawn.problem, plan);
  }
}

void absurd_problems() {
  int planned = 0;
  for (int round = 0; round < 100000; ++round) {
    const Drawn drawn(any_size, true);
    const Target target = any_target();
    try {
      expect_sound(drawn.problem, target, make_plan(drawn.problem, target));
      ++planned;
    } catch (const Refusal&) {
    }
  }
  EXPECT(planned > 10000);
}

void bucket_shares_cover_everything_once() {
  for (int round = 0; round < 3000; ++round) {
    CpuSchedule schedule{};
    schedule.slack_divisor = 1 + below(8);
    schedule.threads = 1 + below(40);
    schedule.layout.columns = 1 + below(100);
    schedule.column_group = 1 + below(16);
    std::vector<int64_t> counts(1 + below(30)), done(counts.size());
    for (int64_t& count : counts) count = below(3) ? below(4) : below(1000);
    for (const auto& shares : bucket_shares(schedule, counts)) {
      for (const Share& share : shares) {
        for (int64_t bucket = share.buckets.begin; bucket < share.buckets.end; ++bucket) {
          EXPECT(std::exchange(done.at(bucket), share.columns.end) == share.columns.begin);
        }
      }
    }
    for (const int64_t columns : done) EXPECT(columns == schedule.layout.columns);
  }
}

}  // namespace

int main() {
  const Target small = fitted_to({.own = 512 * kKiB, .shared = 8 * kMiB});
  EXPECT(small.buffer_bytes == 512 * kKiB && small.thresholds.cold_table_bytes == 4 * kMiB);
  EXPECT(small.thresholds.ahead_bytes == 2 * kKiB);
  EXPECT(fitted_to({}).thresholds.cold_table_bytes == Thresholds().cold_table_bytes);
  small_problems();
  absurd_problems();
  bucket_shares_cover_everything_once();
  std::puts("ok");
}
