#include "core/cpu/running_sums.h"

#include <cstring>

#include "core/cpu/ends.h"
#include "core/cpu/sources.h"

namespace pypto::core {

RunningSums::RunningSums(const RunningRule& rule, const Update& update, Number number,
                         const Machine& machine)
    : kernel_(machine.kernels.running(update.combine, number)),
      memory_(machine.runtime.allocate(rule.bytes())),
      running_{.update = update,
               .table = reinterpret_cast<uint16_t*>(memory_.get()),
               .bits = rule.bits(),
               .count = 0,
               .rows = reinterpret_cast<char**>(memory_.get() + rule.rows_start()),
               .terms = reinterpret_cast<int32_t*>(memory_.get() + rule.terms_start()),
               .sums = memory_.get() + rule.sums_start(),
               .sums_pitch = rule.sums_pitch()} {
  std::memset(running_.table, 0, rule.rows_start());
  if (machine.census) machine.census->count(Loop::Running);
}

bool by_running_sums(const Job& job) {
  if (!check_indices(job)) return false;
  RunningSums sums(*job.schedule.running, job.problem.update, job.problem.number, job.machine);
  start_places(job);
  Block block;
  return for_each_batch(job, {0, job.layout().positions}, job.schedule.block, [&](Range batch) {
    if (!read_block(job, batch, block)) return false;
    if (block.count == 0) return true;
    const Sources sources(job, block);
    for_each_piece(job, {0, job.layout().columns}, [&](const Piece& piece) {
      const Rows<char> to{job.input + piece.input_offset, block.to, job.unit_bytes()};
      sources.for_each_batch(
          piece, [&](int64_t first, int64_t count, Rows<const char> from, const Row& row) {
            sums.add(to.after(first), from, count, row);
          });
    });
    return true;
  });
}

}  // namespace pypto::core
