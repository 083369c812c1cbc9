// The scatter loops are scalar, and most of the kernels' code, so all instruction sets share them.
#include "core/kernels/scatter.h"

namespace pypto::core {

ScatterKernel baseline_scatter(const ScatterForm& form) {
  return with_fixed_row(form.combine, form.number, form.row_bytes,
                        [&]<class R, class T, int Bytes>(R, T, Width<Bytes>) {
                          return scatter_for<R, T, Bytes>(form);
                        });
}

}  // namespace pypto::core
