#include "core/cpu/masks.h"

#include <cstring>
#include <numeric>

#include "core/cpu/grid.h"
#include "core/cpu/walk.h"
#include "core/plan/shares.h"
#include "cpu/runtime.h"
#include "cpu/target.h"

namespace pypto::cpu {
namespace {

constexpr size_t kMask = 0;
constexpr size_t kInput = 1;

class MaskWalk {
 public:
  template <class InputStep>
  MaskWalk(const Tensor& mask, InputStep input_step)
      : data_(static_cast<const uint8_t*>(mask.const_data_ptr())),
        entries_(mask.numel()),
        readers_(core::mask_readers(entries_, target(available_threads()))) {
    for (int64_t dim = 0; dim < mask.dim(); ++dim) {
      grid_.add(mask.size(dim),
                [&](size_t k) { return k == kMask ? mask.stride(dim) : input_step(dim); });
    }
    grid_.finish();
  }

  int64_t readers() const { return readers_; }
  int64_t step(size_t operand) const { return grid_.steps(operand).back(); }

  // Calls visit(entries, offset in input, count) for each line of the reader's share.
  template <class Visit>
  void for_each(int64_t reader, Visit visit) const {
    const core::Sizes sizes(grid_.sizes().data(), grid_.sizes().size());
    for_each_line(sizes, core::even_part(entries_, readers_, reader), [&](int64_t at, int64_t n) {
      visit(data_ + offset_at(sizes, grid_.steps(kMask).data(), at),
            offset_at(sizes, grid_.steps(kInput).data(), at), n);
    });
  }

  // The true entries before each reader's share, and then all of them.
  std::vector<int64_t> starts() const {
    std::vector<int64_t> counts(readers_ + 1);
    torch_runtime().parallel(readers_, [&](int64_t reader) {
      int64_t count = 0;
      for_each(reader, [&](const uint8_t* line, int64_t /*offset*/, int64_t size) {
        count += chosen_kernels().count_true(line, step(kMask), size);
      });
      counts[reader + 1] = count;
    });
    std::partial_sum(counts.begin(), counts.end(), counts.begin());
    return counts;
  }

 private:
  const uint8_t* data_;
  int64_t entries_;
  int64_t readers_;
  Grid grid_{2};
};

// Writes exactly `room` offsets, even if another thread changes the mask meanwhile.
template <class Offset>
void collect(const MaskWalk& walk, int64_t reader, Offset* out, int64_t room) {
  const int64_t mask_step = walk.step(kMask);
  const int64_t input_step = walk.step(kInput);
  walk.for_each(reader, [&](const uint8_t* line, int64_t offset, int64_t size) {
    for (int64_t begin = 0; begin < size; begin += core::kBlockCapacity) {
      const int64_t end = std::min(size, begin + core::kBlockCapacity);
      Offset found[core::kBlockCapacity];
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

int64_t count_mask(const Tensor& mask) {
  if (!mask.is_cpu()) return count_on_device(mask);
  if (mask.numel() == 0) return 0;
  return MaskWalk(mask, [](int64_t /*dim*/) { return int64_t{0}; }).starts().back();
}

Runtime::Buffer mask_offsets(const Tensor& input, const Index& mask, int64_t unit,
                             int64_t index_bytes) {
  const MaskWalk walk(mask.tensor, [&](int64_t dim) {
    return unit == 0 ? 0 : input.stride(mask.dim + dim) / unit;
  });
  const Runtime::Buffer offsets = torch_runtime().allocate(mask.count * index_bytes);
  const std::vector<int64_t> starts =
      walk.readers() == 1 ? std::vector<int64_t>{0, mask.count} : walk.starts();
  TORCH_CHECK(starts.back() == mask.count, "the mask changed during index_put_");
  torch_runtime().parallel(walk.readers(), [&](int64_t reader) {
    const int64_t room = starts[reader + 1] - starts[reader];
    if (index_bytes == 4) {
      collect(walk, reader, reinterpret_cast<int32_t*>(offsets.get()) + starts[reader], room);
    } else {
      collect(walk, reader, reinterpret_cast<int64_t*>(offsets.get()) + starts[reader], room);
    }
  });
  return offsets;
}

}  // namespace pypto::cpu
