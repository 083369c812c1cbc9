#include "core/cpu/masks.h"

#include <cstring>
#include <numeric>

#include "core/cpu/grid.h"
#include "core/cpu/walk.h"
#include "core/plan/shares.h"

namespace pypto::core {
namespace {

constexpr size_t kMask = 0;
constexpr size_t kInput = 1;
// An entry is a byte, which is read to be counted and again to be listed.
constexpr int64_t kEntryCost = 2;

class MaskWalk {
 public:
  template <class InputStep>
  MaskWalk(const Mask& mask, InputStep input_step, const Machine& machine, int64_t readers = 0)
      : machine_(machine),
        data_(mask.data),
        entries_(mask.shape.count()),
        readers_(readers > 0 ? readers : threads_for(times(entries_, kEntryCost), machine.target)),
        grid_(2, mask.shape.sizes.size()) {
    for (size_t dim = 0; dim < mask.shape.sizes.size(); ++dim) {
      grid_.add(mask.shape.sizes[dim],
                [&](size_t k) { return k == kMask ? mask.shape.strides[dim] : input_step(dim); });
    }
  }

  int64_t readers() const { return readers_; }
  int64_t step(size_t operand) const { return grid_.steps(operand).back(); }

  // Calls visit(entries, offset in input, count) for each line of the reader's share.
  template <class Visit>
  void for_each(int64_t reader, Visit visit) const {
    const Sizes sizes = grid_.sizes();
    for_each_line(sizes, even_part(entries_, readers_, reader), [&](int64_t at, int64_t n) {
      visit(data_ + offset_at(sizes, grid_.steps(kMask).data(), at),
            offset_at(sizes, grid_.steps(kInput).data(), at), n);
    });
  }

  // The true entries before each reader's share, and then all of them.
  std::vector<int64_t> starts() const {
    std::vector<int64_t> counts(readers_ + 1);
    machine_.runtime.parallel(readers_, [&](int64_t reader) {
      int64_t count = 0;
      for_each(reader, [&](const uint8_t* line, int64_t /*offset*/, int64_t size) {
        count += machine_.kernels.count_true(line, step(kMask), size);
      });
      counts[reader + 1] = count;
    });
    std::partial_sum(counts.begin(), counts.end(), counts.begin());
    return counts;
  }

 private:
  const Machine& machine_;
  const uint8_t* data_;
  int64_t entries_;
  int64_t readers_;
  Grid grid_;
};

// Writes exactly `room` offsets, even if another thread changes the mask meanwhile.
template <class Offset>
void collect(const MaskWalk& walk, int64_t reader, Offset* out, int64_t room) {
  const int64_t mask_step = walk.step(kMask);
  const int64_t input_step = walk.step(kInput);
  walk.for_each(reader, [&](const uint8_t* line, int64_t offset, int64_t size) {
    for (int64_t begin = 0; begin < size; begin += kBlockCapacity) {
      const int64_t end = std::min(size, begin + kBlockCapacity);
      Offset found[kBlockCapacity];
      int64_t count = 0;
      const auto look = [&](int64_t i) {
        found[count] = Offset(offset + i * input_step);
        count += line[i * mask_step] != 0;
      };
      int64_t i = begin;
      for (uint64_t words[2]; mask_step == 1 && i + 16 <= end; i += 16) {
        std::memcpy(words, line + i, sizeof(words));
        if ((words[0] | words[1]) == 0) continue;
        for (int j = 0; j < 16; ++j) look(i + j);
      }
      for (; i < end; ++i) look(i);
      count = std::min(count, room);
      out = std::copy_n(found, count, out);
      room -= count;
    }
  });
  std::fill_n(out, room, 0);
}

}  // namespace

int64_t count_mask(const Mask& mask, const Machine& machine) {
  if (mask.shape.count() == 0) return 0;
  return MaskWalk(mask, [](size_t /*dim*/) { return int64_t{0}; }, machine).starts().back();
}

void fill_lines(const Mask& mask, char* input, Sizes input_strides, const char* value,
                int64_t element_bytes, int64_t threads, const Machine& machine) {
  const MaskWalk walk(mask, [&](size_t dim) { return input_strides[dim]; }, machine, threads);
  machine.runtime.parallel(threads, [&](int64_t thread) {
    walk.for_each(thread, [&](const uint8_t* line, int64_t offset, int64_t size) {
      machine.kernels.fill_masked(input + offset * element_bytes, line, size, value, element_bytes);
    });
  });
}

Runtime::Buffer mask_offsets(const Mask& mask, int64_t count, Sizes input_strides, int64_t unit,
                             Number type, const Machine& machine) {
  const MaskWalk walk(
      mask, [&](size_t dim) { return unit == 0 ? 0 : input_strides[dim] / unit; }, machine);
  const Runtime::Buffer offsets = machine.runtime.allocate(count * size_of(type));
  const std::vector<int64_t> starts =
      walk.readers() == 1 ? std::vector<int64_t>{0, count} : walk.starts();
  if (starts.back() != count) throw Refusal("the mask changed during index_put_");
  machine.runtime.parallel(walk.readers(), [&](int64_t reader) {
    const int64_t room = starts[reader + 1] - starts[reader];
    if (type == Number::Int32) {
      collect(walk, reader, reinterpret_cast<int32_t*>(offsets.get()) + starts[reader], room);
    } else {
      collect(walk, reader, reinterpret_cast<int64_t*>(offsets.get()) + starts[reader], room);
    }
  });
  return offsets;
}

}  // namespace pypto::core
