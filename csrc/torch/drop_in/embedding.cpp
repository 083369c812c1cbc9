// The backward of an embedding: an index_add into zeros.
#include <ATen/ops/embedding_dense_backward_cpu_dispatch.h>

#include "cpu/memory.h"
#include "drop_in/along.h"
#include "drop_in/operators.h"
#include "siblings/rules.h"

namespace pypto::drop_in {
namespace {

Verdict judge_embedding(const Tensor& grad, const Tensor& tokens, int64_t rows) {
  for (const Tensor* tensor : {&grad, &tokens}) {
    if (const Verdict verdict = judge_tensor(*tensor); verdict != kServed) return verdict;
  }
  if (!grad.is_floating_point() || !is_usual(grad.scalar_type()) ||
      (tokens.scalar_type() != at::kLong && tokens.scalar_type() != at::kInt)) {
    return kDtype;
  }
  return rows > 0 && grad.dim() > 0 && grad.numel() / grad.size(-1) == tokens.numel() ? kServed
                                                                                      : kRefused;
}

Tensor embedding_backward(const Tensor& grad, const Tensor& tokens, int64_t rows, int64_t padding,
                          bool by_frequency) {
  const auto theirs = [&] {
    return at::cpu::embedding_dense_backward(grad, tokens, rows, padding, by_frequency);
  };
  if (!is_on(kEmbeddingBackward)) return theirs();
  Visit visit(kEmbeddingBackward);
  if (!visit.serves(judge_embedding(grad, tokens, rows))) return theirs();
  Tensor index = tokens.reshape(-1);
  if (padding >= 0 && padding < rows) index = index.masked_fill(index.eq(padding), -1);
  const Tensor table = cpu::new_result({rows, grad.size(-1)}, grad.scalar_type()).zero_();
  Along call = by_vector(table, 0, index, /*takes_int32=*/true);
  call.own_source(grad.reshape(call.shape));
  static const siblings::Rule& rule = siblings::rule_of(kOperatorNames[kEmbeddingBackward]);
  siblings::translate(
      {rule, grad.scalar_type(), by_frequency ? Reduce("mean") : std::nullopt, !by_frequency},
      call.options);
  write(visit, std::move(call), table, &table, [] {}).value();
  return table;
}

}  // namespace

void stand_in_for_embedding_backward(torch::Library& cpu) {
  add_kernel<embedding_backward>(cpu, "embedding_dense_backward");
}

}  // namespace pypto::drop_in
