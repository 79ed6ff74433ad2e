// The float32 kernels that compiled regions call in place of torch's. `pyplex optimize` compiles
// them for the machine's instruction set and links them into each region's library.
//
// Other runtimes copy each weight into a layout that suits their kernels. These read a weight
// where it lies, in torch's own layout. So a model has one copy of its weights, and a weight that
// is written to needs no repacking.
//
// Sizes and strides count elements. A null bias or mask is left out. Each kernel uses the calling
// thread's OpenMP threads, and throws std::bad_alloc if there is no memory for its scratch space.
#pragma once

#include <cstdint>

namespace pyplex::kernels {

using Index = std::int64_t;

/// Each row is contiguous.
struct Matrix {
  const float* data;
  Index rows;
  Index columns;
  Index stride;
};

/// out = input * transpose(weight) + bias, as nn.Linear computes it. `out` is contiguous.
void linear(const Matrix& input, const Matrix& weight, const float* bias, float* out);

/// out = input * weight + bias. `out` is contiguous.
void matmul(const Matrix& input, const Matrix& weight, const float* bias, float* out);

struct Size2d {
  Index height;
  Index width;
};

/// Contiguous, with the channels last.
struct Images {
  const float* data;
  Index count;
  Size2d size;
  Index channels;
};

/// Contiguous, as [filter][channel][height][width].
struct Filters {
  const float* data;
  Index count;
  Size2d size;
  Size2d stride;
  Size2d padding;
  Size2d dilation;
};

/// What nn.Conv2d computes with one group. `out` is laid out as Images are.
void convolution(const Images& input, const Filters& filters, const float* bias, float* out);

/// A tensor of [batch][head][position][feature], whose features are contiguous.
struct Heads {
  const float* data;
  Index batchStride;
  Index headStride;
  Index positionStride;
};

struct AttentionShape {
  Index batch;
  Index heads;
  Index queries;
  Index keys;
  Index features;
  float scale;
  bool isCausal;
};

/// Scaled dot-product attention. The mask is added to the scores, and has a feature for each key.
/// `out` is contiguous, as [batch][query][head][feature].
void attention(const AttentionShape& shape, const Heads& query, const Heads& key,
               const Heads& value, const Heads& mask, float* out);

}  // namespace pyplex::kernels
