#include "core/cpu/crossed.h"

#include "core/cpu/lookup.h"
#include "core/cpu/pieces.h"
#include "core/prefetch.h"

namespace pypto::core {
namespace {

// A few lines of each row of values.
constexpr int64_t kBatchStrips = 64;

struct Batch {
  Piece first;
  int64_t count = 0;
  int64_t input_offsets[kBatchStrips];

  bool takes(const Piece& piece, int64_t size) const {
    return count < kBatchStrips && piece.row.length == first.row.length &&
           piece.values_offset == first.values_offset + count * size;
  }
};

// Between stage[strip][j] and values[j * step][strip], with the longer dimension innermost.
template <class Word, bool Out>
void transpose(char* __restrict stage, char* __restrict values, int64_t step, int64_t strips,
               int64_t length) {
  constexpr int64_t kSize = sizeof(Word);
  const auto move = [](char* staged, char* value) {
    Out ? store(value, load<Word>(staged)) : store(staged, load<Word>(value));
  };
  if (strips * kSize < kLine && strips < length) {
    for (int64_t strip = 0; strip < strips; ++strip) {
#pragma GCC unroll 4
      for (int64_t j = 0; j < length; ++j) {
        move(stage + (strip * length + j) * kSize, values + j * step + strip * kSize);
      }
    }
    return;
  }
  for (int64_t j = 0; j < length; ++j, values += step, stage += kSize) {
    for (int64_t at = 0; at < strips * kSize; at += kLine) prefetch(values, 8 * step + at);
#pragma GCC unroll 8
    for (int64_t strip = 0; strip < strips; ++strip) {
      move(stage + strip * length * kSize, values + strip * kSize);
    }
  }
}

// Elements [begin, begin + length) of each of the batch's rows.
void write_part(const Job& job, char* input, const Block& block, const Batch& batch, int64_t begin,
                int64_t length) {
  alignas(kLine) char stage[kStageBytes];
  const int64_t size = job.problem.element_bytes(), step = batch.first.row.values_step;
  const bool reads = job.problem.update.reads;
  int64_t staged[kBatchStrips];
  bool joined = true;
  for (int64_t strip = 0; strip < batch.count; ++strip) {
    staged[strip] = strip * length * size;
    joined &= batch.input_offsets[strip] == batch.input_offsets[0] + staged[strip];
  }
  Row row = batch.first.row;
  row.length = joined ? length * batch.count : length;
  row.values_step = size;
  const int64_t rows = joined ? 1 : batch.count;
  const RowsKernel kernel = rows_kernel(job, row, /*stream=*/false);
  char* const values = const_cast<char*>(job.values) + batch.first.values_offset + begin * step;

  with_word(size, [&]<class Word>(Word) {
    for (int64_t i = 0; i < block.count; ++i) {
      char* const place = input + block.to[i] * job.unit_bytes() + begin * size;
      char* const own = values + block.from[i] * job.values_unit();
      if (reads) {
        kernel({stage, staged, 1}, {place, batch.input_offsets, 1}, rows, row);
        transpose<Word, /*Out=*/true>(stage, own, step, batch.count, length);
      } else {
        transpose<Word, /*Out=*/false>(stage, own, step, batch.count, length);
        kernel({place, batch.input_offsets, 1}, {stage, staged, 1}, rows, row);
      }
    }
  });
}

}  // namespace

void write_crossed(const Job& job, char* input, const Block& block, Range columns) {
  job.note(Path::Crossed);
  const int64_t size = job.problem.element_bytes();
  Batch batch;
  const auto finish = [&] {
    const int64_t length = batch.first.row.length, room = kStageBytes / size / batch.count;
    for (int64_t begin = 0; begin < length; begin += room) {
      write_part(job, input, block, batch, begin, std::min(room, length - begin));
    }
    batch.count = 0;
  };
  for_each_piece(job, columns, [&](const Piece& piece) {
    if (batch.count > 0 && !batch.takes(piece, size)) finish();
    if (batch.count == 0) batch.first = piece;
    batch.input_offsets[batch.count++] = piece.input_offset;
  });
  if (batch.count > 0) finish();
}

}  // namespace pypto::core
