#include "core/cpu/crossed.h"

#include <numeric>

#include "core/cpu/lookup.h"
#include "core/cpu/pieces.h"
#include "core/prefetch.h"

namespace pypto::core {
namespace {

// A batch takes a few lines of each row of values, or more if it has so few rows.
constexpr int64_t kUsualStrips = 64;
constexpr int64_t kBatchStrips = 512;
// How many such rows ahead memory is requested.
constexpr int64_t kLinesAhead = 4;

struct Batch {
  Piece first;
  int64_t count = 0;
  int64_t input_offsets[kBatchStrips];

  bool takes(const Piece& piece, int64_t size) const {
    const int64_t length = first.row.length;
    const bool has_room = count < kUsualStrips || (length > 1 && count < kBatchStrips &&
                                                   (count + 1) * length * size <= kStageBytes);
    return has_room && piece.row.length == length &&
           piece.values_offset == first.values_offset + count * size;
  }
};

template <class Word, bool Out>
PYPTO_INLINE void move_word(char* staged, char* value) {
  Out ? store(value, load<Word>(staged)) : store(staged, load<Word>(value));
}

// Between stage[strip * length] and values[strip].
template <class Word, bool Out>
PYPTO_INLINE void transpose_line(char* stage, char* values, const char* later, int64_t strips,
                                 int64_t length) {
  constexpr int64_t kSize = sizeof(Word);
  for (int64_t at = 0; at < strips * kSize; at += kLine) prefetch(later, at);
#pragma GCC unroll 8
  for (int64_t strip = 0; strip < strips; ++strip) {
    move_word<Word, Out>(stage + strip * length * kSize, values + strip * kSize);
  }
}

// Between stage[strip][j] and values[j * step][strip], with the longer dimension innermost.
template <class Word, bool Out>
void transpose(char* stage, char* values, int64_t step, int64_t strips, int64_t length) {
  constexpr int64_t kSize = sizeof(Word);
  if (strips * kSize >= kLine || strips >= length) {
    for (int64_t j = 0; j < length; ++j) {
      char* const line = values + j * step;
      transpose_line<Word, Out>(stage + j * kSize, line, beyond(line, kLinesAhead * step), strips,
                                length);
    }
    return;
  }
  for (int64_t strip = 0; strip < strips; ++strip) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < length; ++j) {
      move_word<Word, Out>(stage + (strip * length + j) * kSize, values + j * step + strip * kSize);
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
  const RowsKernel kernel = rows_kernel(job, row, Stores::Ordinary);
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

// Between stage[strip][i] and the element of each strip at places[i], where nothing is combined.
template <class Word, bool Out>
void move_elements(char* stage, char* input, const Batch& batch, const int64_t* places,
                   int64_t count, bool fetch) {
  for (int64_t strip = 0; strip < batch.count; ++strip, stage += count * sizeof(Word)) {
    char* const own = input + batch.input_offsets[strip];
    const char* const next = input + batch.input_offsets[std::min(strip + 1, batch.count - 1)];
    for (int64_t i = 0; fetch && i < count; ++i) prefetch(next, places[i]);
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i)
      move_word<Word, Out>(stage + i * sizeof(Word), own + places[i]);
  }
}

// As write_part, for rows of one element, where positions [begin, begin + count) take the part of a
// row.
void write_elements(const Job& job, char* input, const Block& block, const Batch& batch,
                    int64_t begin, int64_t count) {
  alignas(kLine) char stage[kStageBytes];
  int64_t numbers[kBlockCapacity];
  const int64_t size = job.problem.element_bytes();
  const bool reads = job.problem.update.reads;
  const Rows<char> values{const_cast<char*>(job.values) + batch.first.values_offset,
                          block.from + begin, job.values_unit()};
  const auto move = [&]<bool Out>(std::bool_constant<Out>) {
    with_word(size, [&]<class Word>(Word) {
      for (int64_t i = 0; i < count; ++i) {
        const char* const later = values[std::min(i + kLinesAhead, count - 1)];
        transpose_line<Word, Out>(stage + i * size, values[i], later, batch.count, count);
      }
    });
  };
  if (!reads) move(std::false_type{});
  const Row& row = batch.first.row;
  if (job.problem.update.overwrites()) {
    for (int64_t i = 0; i < count; ++i) numbers[i] = block.to[begin + i] * job.unit_bytes();
    // Places that lie close together share their few lines.
    const bool fetch = row.prefetch && job.layout().places * job.unit_bytes() > count * kLine;
    with_word(size, [&]<class Word>(Word) {
      (reads ? move_elements<Word, /*Out=*/false>
             : move_elements<Word, /*Out=*/true>)(stage, input, batch, numbers, count, fetch);
    });
  } else {
    std::iota(numbers, numbers + count, 0);
    const RowsKernel kernel = rows_kernel(job, row, Stores::Ordinary);
    for (int64_t strip = 0; strip < batch.count; ++strip) {
      kernel({input + batch.input_offsets[strip], block.to + begin, job.unit_bytes()},
             {stage + strip * count * size, numbers, size}, count, row);
    }
  }
  if (reads) move(std::true_type{});
}

}  // namespace

void write_crossed(const Job& job, char* input, const Block& block, Range columns) {
  job.note(Path::Crossed);
  const int64_t size = job.problem.element_bytes();
  Batch batch;
  const auto finish = [&] {
    const bool elements = job.layout().row.size == 1;
    const int64_t length = elements ? block.count : batch.first.row.length;
    const int64_t room = kStageBytes / size / batch.count;
    for (int64_t begin = 0; begin < length; begin += room) {
      (elements ? write_elements : write_part)(job, input, block, batch, begin,
                                               std::min(room, length - begin));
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
