// Element types as DLPack spells them.
#pragma once

#include <pyplex/dtype.h>

#include "interpreter/dlpack_codes.h"

namespace pyplex::detail {

DLDataType toDLPackType(DType dtype);
/// Throws ConversionError for a type that has no DType.
DType fromDLPackType(DLDataType type);

}  // namespace pyplex::detail
