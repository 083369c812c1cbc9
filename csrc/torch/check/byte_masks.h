// A uint8 index is positions here, as in PyPTO, and a mask to PyTorch. No call may leave that open.
#pragma once

#include "check/call.h"

namespace pypto {

// For the error of a call that may have meant a mask.
inline constexpr const char* kBytesArePositions =
    "a uint8 index is read as positions; for a mask use .bool()";

// Whether there are uint8 indices, each with the shape of a mask, and no option says that positions
// are meant. A symbolic size may be any, and gets no guard.
PYPTO_API bool may_mean_masks(const Arguments& arguments);

// For such a call, whose indices it reads. It raises if the call is valid with masks, unless it is
// valid with positions too and does the same.
void refuse_masks(const Arguments& arguments);

}  // namespace pypto
