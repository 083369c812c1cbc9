// For each segment, a chunk of columns at a time:
//
//   an extreme:  find the result, count the operands that equal it, and give each of those a share
//   a product:   multiply forwards, keeping the product before each term, and then backwards. A
//                term's weight is what comes before it times what comes after, with no division
#include "core/segments/gradients.h"

#include <vector>

#include "core/plan/shares.h"
#include "core/prefetch.h"
#include "core/segments/sort.h"

namespace pypto::core {
namespace {

constexpr int kChunkColumns = 64;
// The products before so many terms are held at once. Of earlier stretches only the first is.
constexpr int64_t kStretch = 128;

// Count is int64_t, or a Width where the loops gain from knowing it.
template <class T, class Count>
class Chunk {
 public:
  Chunk(const SegmentGradients& call, int64_t first, Count count, std::vector<double>& scratch)
      : call_(call), first_(first), count_(count), scratch_(scratch) {}

  template <class R>
  void extreme(Range entries) const {
    using Tally = std::make_signed_t<Word<sizeof(T)>>;
    const int64_t place = call_.segments.places[entries.begin];
    T old[kChunkColumns], best[kChunkColumns], share[kChunkColumns], own[kChunkColumns];
    Tally ties[kChunkColumns];
    const auto is_tie = [&](T term, int c) {
      return (term == best[c]) | ((term != term) & (best[c] != best[c]));
    };
    const bool has_old = call_.old.data;
    if (has_old) read(call_.old, place, old);
    each([&](int c) { best[c] = has_old ? old[c] : R::template identity<T>(); });
    for (int64_t i = entries.begin; i < entries.end; ++i) {
      request(i);
      const T* const term = term_of(i, own);
      each([&](int c) { best[c] = R::step(best[c], term[c]); });
    }
    each([&](int c) { ties[c] = has_old && is_tie(old[c], c); });
    for (int64_t i = entries.begin; i < entries.end; ++i) {
      const T* const term = term_of(i, own);
      each([&](int c) { ties[c] += is_tie(term[c], c); });
    }
    read(call_.grad, place, share);
    each([&](int c) { share[c] /= T(ties[c]); });
    const auto share_if_tied = [&](T operand, int c) {
      using Bits = Word<sizeof(T)>;
      return std::bit_cast<T>(Bits(std::bit_cast<Bits>(share[c]) & -Bits(is_tie(operand, c))));
    };
    for (int64_t i = entries.begin; i < entries.end; ++i) {
      const T* const term = term_of(i, own);
      each([&](int c) { own[c] = share_if_tied(term[c], c); });
      pass_on(i, own);
    }
    if (T* const out = result(call_.of_input, place)) {
      each([&](int c) { out[c] = has_old ? share_if_tied(old[c], c) : 0; });
    }
  }

  // In float64, where a part of a float32 product seldom leaves the range.
  void product(Range entries) const {
    const int64_t place = call_.segments.places[entries.begin];
    const int64_t stretches = ceil_div(entries.size(), kStretch);
    scratch_.resize(std::max<size_t>(scratch_.size(), (kStretch + stretches) * count_));
    double *const before = scratch_.data(), *const starts = before + kStretch * count_;
    T grad[kChunkColumns], own[kChunkColumns];
    double running[kChunkColumns], after[kChunkColumns];
    const auto stretch = [&](int64_t k) {
      const int64_t begin = entries.begin + k * kStretch;
      return Range{begin, std::min(begin + kStretch, entries.end)};
    };
    const auto forwards = [&](Range part) {
      for (int64_t i = part.begin; i < part.end; ++i) {
        request(i);
        const T* const term = term_of(i, own);
        each([&](int c) { before[(i - part.begin) * count_ + c] = running[c]; });
        each([&](int c) { running[c] *= term[c]; });
      }
    };
    if (call_.old.data) read(call_.old, place, own);
    each([&](int c) { running[c] = call_.old.data ? own[c] : 1; });
    for (int64_t k = 0; k < stretches; ++k) {
      each([&](int c) { starts[k * count_ + c] = running[c]; });
      forwards(stretch(k));
    }
    read(call_.grad, place, grad);
    each([&](int c) { after[c] = 1; });
    for (int64_t k = stretches; k-- > 0;) {
      const Range part = stretch(k);
      if (k + 1 < stretches) {
        each([&](int c) { running[c] = starts[k * count_ + c]; });
        forwards(part);
      }
      for (int64_t i = part.end; i-- > part.begin;) {
        T weighted[kChunkColumns];
        const T* const term = term_of(i, own);
        const double* const earlier = before + (i - part.begin) * count_;
        each([&](int c) { weighted[c] = T(earlier[c] * after[c] * grad[c]); });
        each([&](int c) { after[c] *= term[c]; });
        pass_on(i, weighted);
      }
    }
    if (T* const out = result(call_.of_input, place)) {
      each([&](int c) { out[c] = call_.old.data ? T(after[c] * grad[c]) : 0; });
    }
  }

 private:
  using Matrix = SegmentGradients::Matrix;

  PYPTO_INLINE void each(auto visit) const {
    for (int c = 0; c < count_; ++c) visit(c);
  }

  PYPTO_INLINE const T* start_of(const Matrix& matrix, int64_t row) const {
    return static_cast<const T*>(matrix.data) + row * matrix.pitch + first_ * matrix.step;
  }

  PYPTO_INLINE T* result(void* data, int64_t row) const {
    return data ? static_cast<T*>(data) + row * call_.width + first_ : nullptr;
  }

  PYPTO_INLINE void read(const Matrix& matrix, int64_t row, T* __restrict to) const {
    const T* const from = start_of(matrix, row);
    if (matrix.step == 1) return each([&](int c) { to[c] = from[c]; });
    each([&](int c) { to[c] = from[c * matrix.step]; });
  }

  PYPTO_INLINE void request(int64_t entry) const {
    const int64_t ahead = count_ * sizeof(T) <= kLine ? kListPadding : kListPadding / 4;
    const int64_t row = call_.segments.row(std::min(entry + ahead, call_.segments.count - 1));
    const auto* const values = reinterpret_cast<const char*>(start_of(call_.values, row));
    const auto* const out = reinterpret_cast<const char*>(result(call_.of_values, row));
    for (size_t at = 0; at < count_ * sizeof(T); at += kLine) {
      prefetch(values, at);
      if (out) prefetch(out, at);
    }
  }

  // Calls visit(the span's number, its columns here).
  void for_each_span(auto visit) const {
    for (int64_t c = 0, span = first_ / call_.span; c < count_; ++span) {
      const int64_t end = std::min<int64_t>((span + 1) * call_.span - first_, count_);
      visit(span, Range{c, end});
      c = end;
    }
  }

  void multiply(int64_t entry, T* row) const {
    const T* const factors = static_cast<const T*>(call_.scale.data) +
                             call_.segments.position(entry) * call_.scale.pitch;
    for_each_span([&](int64_t span, Range columns) {
      const T factor = factors[span * call_.scale.step];
      for (int64_t c = columns.begin; c < columns.end; ++c) row[c] *= factor;
    });
  }

  // It is made in `room`, unless it lies in values as it is.
  PYPTO_INLINE const T* term_of(int64_t entry, T* room) const {
    const int64_t row = call_.segments.row(entry);
    if (call_.values.step == 1 && !call_.scale.data) return start_of(call_.values, row);
    read(call_.values, row, room);
    if (call_.scale.data) multiply(entry, room);
    return room;
  }

  void pass_to_scale(int64_t entry, const T* of_term) const {
    T values[kChunkColumns];
    read(call_.values, call_.segments.row(entry), values);
    const int64_t spans = call_.width / call_.span;
    for_each_span([&](int64_t span, Range columns) {
      double sum = 0;
      for (int64_t c = columns.begin; c < columns.end; ++c) sum += of_term[c] * values[c];
      if (call_.shares_scale) {
        static_cast<double*>(call_.of_scale)[span] += sum;
      } else {
        static_cast<T*>(call_.of_scale)[call_.segments.position(entry) * spans + span] += T(sum);
      }
    });
  }

  // From a term's gradient, which it uses up, to those of its two factors.
  PYPTO_INLINE void pass_on(int64_t entry, T* of_term) const {
    if (call_.of_scale) pass_to_scale(entry, of_term);
    T* __restrict const out = result(call_.of_values, call_.segments.row(entry));
    if (!out) return;
    if (call_.scale.data) multiply(entry, of_term);
    if (call_.adds) return each([&](int c) { out[c] += of_term[c]; });
    each([&](int c) { out[c] = of_term[c]; });
  }

  const SegmentGradients& call_;
  const int64_t first_;
  const Count count_;
  std::vector<double>& scratch_;
};

template <class T, class Count>
void run_chunk(const SegmentGradients& call, Range segment, int64_t first, Count count,
               std::vector<double>& scratch) {
  const Chunk<T, Count> chunk(call, first, count, scratch);
  if (call.combine == Combine::Product) return chunk.product(segment);
  if (call.combine == Combine::Max) return chunk.template extreme<Max>(segment);
  chunk.template extreme<Min>(segment);
}

template <class T>
void run_share(const SegmentGradients& call, Range entries, Range columns) {
  const int32_t* const places = call.segments.places;
  std::vector<double> scratch;
  for (int64_t begin = entries.begin, end = 0; begin < entries.end; begin = end) {
    for (end = begin + 1; end < entries.end && places[end] == places[begin];) ++end;
    if (places[begin] < 0) continue;
    for (int64_t first = columns.begin; first < columns.end; first += kChunkColumns) {
      const int64_t count = std::min<int64_t>(kChunkColumns, columns.end - first);
      if (count == 1) {
        run_chunk<T>(call, {begin, end}, first, Width<1>{}, scratch);
      } else {
        run_chunk<T>(call, {begin, end}, first, count, scratch);
      }
    }
  }
}

}  // namespace

void run_gradients(const SegmentGradients& call, const Machine& machine) {
  const Segments& segments = call.segments;
  const int64_t size = size_of(call.number), group = kLine / size;
  // Sums that several segments add to keep their order if threads part the columns.
  const bool by_columns = call.adds || (call.of_scale && call.shares_scale);
  const int64_t groups = call.of_scale ? 1 : ceil_div(call.width, group);
  const int64_t most = threads_for(segments.count, call.width * size, machine.target);
  const int64_t threads = by_columns ? std::min(most, groups) : most;
  machine.runtime.parallel(threads, [&](int64_t thread) {
    Range entries{0, segments.count}, columns{0, call.width};
    if (!by_columns) {
      const auto cut = [&](int64_t at) {
        return at < segments.count ? segment_at(segments, at).begin : at;
      };
      entries = even_part(segments.count, threads, thread);
      entries = {cut(entries.begin), cut(entries.end)};
    } else if (threads > 1) {
      const Range own = even_part(groups, threads, thread);
      columns = {own.begin * group, std::min(own.end * group, call.width)};
    }
    with_plain_float(call.number, [&]<class T>(T) {
      run_share<T>(call, entries, columns);
      return true;
    });
  });
}

}  // namespace pypto::core
