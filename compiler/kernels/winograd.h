#pragma once

#include "kernels.h"

namespace pyplex::kernels {

/// Whether winograd() can compute this convolution, and is likely to be the faster way.
bool suitsWinograd(const Images& input, const Filters& filters, Size2d outSize);

void winograd(const Images& input, const Filters& filters, const float* bias, Size2d outSize,
              float* out);

}  // namespace pyplex::kernels
