// A checked call on the CPU, from its Problem and its memory to the result.
#pragma once

#include <vector>

#include "core/cpu/grid.h"
#include "core/cpu/job.h"
#include "core/cpu/place_list.h"
#include "core/segments/sort.h"
#include "core/strided.h"

namespace pypto::core {

// What one IndexedAxis reads.
struct IndexData {
  const void* data;
  Strided shape;
  bool is_mask;
  // For a mask: its true entries, and input's strides along its dimensions.
  int64_t count;
  Sizes input_strides;
};

struct Operands {
  char* input;
  // A read writes here.
  const char* values;
  Strided values_shape;
  std::span<const IndexData> indices;
  // Where these differ, the problem is that of one part of a complex number, and is run for each.
  // For a Complex they are alike, and have a bit for each part.
  Negation real = {};
  Negation imaginary = {};

  // For an update that gathers: values_index, which has one dimension.
  const void* gather_data = nullptr;
  Strided gather_shape = {};
  Number gather_type = Number::Int64;
  // For one with factors. Neither they nor values may have signs to flip.
  const char* factors = nullptr;
  Strided factors_shape = {};
  // For a problem that is prepared.
  const Segments* segments = nullptr;
};

// See Note [Planning a call].
class CpuCall {
 public:
  // Reads the indices, but neither input nor values. It borrows its arguments.
  CpuCall(const Problem& problem, const Operands& operands, const Machine& machine);

  // The problem, with what the sample has found out about the indices.
  const Problem& problem() const { return problem_; }

  // Whether run() would succeed, for a caller that has something to write first.
  bool check();

  // Returns false, with input as it was, if an index is out of bounds.
  bool run();

  // Instead of run(), lists the places of a call that selects something. See list_places.
  std::optional<int64_t> list(const PlaceList& places);

  // Instead of run(), sorts the positions. See Note [Segments].
  std::optional<SegmentLists> sort();

 private:
  void lay_out_positions();
  void list_masks();
  Derivation derivation() const;
  Job job(int64_t part, const Tally* tally = nullptr) const;

  Problem problem_;
  const Operands& operands_;
  const Machine& machine_;
  CpuSchedule schedule_;
  // Its operands are the indices, and then those of call.cpp's Walker.
  Grid grid_;
  SmallArray<IndexOperand, 4> indices_;
  std::vector<Runtime::Buffer> offsets_of_masks_;
};

}  // namespace pypto::core
