// A linear layer that reads its weight in place.
//
// The usual matrix kernel wants a vector of neighbouring outputs' weights, but nn.Linear stores
// neighbouring inputs' weights together. So here a quad holds four consecutive terms of one dot
// product, and the quads of a vector belong to different rows of the input. Four weights are
// repeated across a vector straight from memory, and each quad is summed once, at the end. Only the
// input is packed, and it is small beside the weight.
#include "support.h"

namespace pyplex::kernels {
namespace {

/// A block of the result is a panel of the input's rows by kOutputs rows of the weight.
constexpr Index kPanelVectors = 3;
constexpr Index kOutputs = kRegisters / 4;
/// How much packed input is used at a time, so that it stays in the second-level cache.
constexpr Index kPackedFloats = 96 * 1024;

struct Block {
  const float* panel;
  const float* weights[kOutputs];
  Index depth;
  /// The next block's weights are fetched from memory meanwhile, `prefetchStep` bytes at a time.
  const char* prefetch;
  Index prefetchStep;
  Quad bias[kOutputs / 4];
  float* out;
  Index outStride;
  Index rows;
  Index outputs;
};

/// Packs some rows as [quad of columns][vector]. The last row stands in for missing ones.
void packPanel(const Matrix& input, Range vectors, float* panel) {
  for (Index v = 0; v < vectors.size(); ++v) {
    const float* rows[kQuads];
    for (Index q = 0; q < kQuads; ++q) {
      const Index row = std::min((vectors.begin + v) * kQuads + q, input.rows - 1);
      rows[q] = input.data + row * input.stride;
    }
    float* to = panel + v * kLanes;
    for (Index k = 0; k < input.columns; k += 4, to += vectors.size() * kLanes) {
      store(to, gatherQuads([&](Index q) { return loadQuadUpTo(rows[q] + k, input.columns - k); }));
    }
  }
}

/// Lane i of each quad is the sum of that quad in vectors[i].
Vec sumQuads(const Vec* vectors) {
  const auto [a, b, c, d] = transposeQuads(vectors[0], vectors[1], vectors[2], vectors[3]);
  return (a + b) + (c + d);
}

template <Index Vectors>
[[gnu::flatten]] void multiplyBlock(const Block& block) {
  Vec sums[Vectors][kOutputs] = {};
  const float* panel = block.panel;
  const auto addTerms = [&](auto weightsOf) {
    Vec inputs[Vectors];
    unrolled<Vectors>([&](Index v) { inputs[v] = load(panel + v * kLanes); });
    unrolled<kOutputs>([&](Index n) {
      const Vec weights = weightsOf(n);
      unrolled<Vectors>([&](Index v) { sums[v][n] += inputs[v] * weights; });
    });
    panel += Vectors * kLanes;
  };
  const Index whole = block.depth / 4 * 4;
  if (whole < block.depth) {
    Quad last[kOutputs];
    for (Index n = 0; n < kOutputs; ++n) {
      last[n] = loadQuadUpTo(block.weights[n] + whole, block.depth - whole);
    }
    panel += whole / 4 * Vectors * kLanes;
    addTerms([&](Index n) { return repeatQuad(last[n]); });
    panel = block.panel;
  }
  const char* prefetch = block.prefetch;
#pragma GCC unroll 2
  for (Index k = 0; k < whole; k += 4, prefetch += block.prefetchStep) {
    __builtin_prefetch(prefetch, 0, 2);
    if constexpr (kOutputs > 4) __builtin_prefetch(prefetch + 64, 0, 2);
    addTerms([&](Index n) { return loadRepeated(block.weights[n] + k); });
  }

  unrolled<Vectors * kOutputs / 4>([&](Index i) {
    const Index v = i / (kOutputs / 4);
    const Index n = i % (kOutputs / 4) * 4;
    const Vec totals = sumQuads(&sums[v][n]) + repeatQuad(block.bias[n / 4]);
    unrolled<kQuads>([&](Index q) {
      if (v * kQuads + q >= block.rows || n >= block.outputs) return;
      float* to = block.out + (v * kQuads + q) * block.outStride + n;
      storeQuadUpTo(to, quadOf(totals, q), block.outputs - n);
    });
  });
}

/// For as many rows as are packed at a time.
void linearPart(const Matrix& input, const Matrix& weight, const float* bias, float* out,
                float* packed) {
  constexpr std::array kMultiply{multiplyBlock<1>, multiplyBlock<2>, multiplyBlock<3>};
  const Index steps = divideUp(input.columns, 4);
  const Index vectors = divideUp(input.rows, kQuads);
  const Index panels = divideUp(vectors, kPanelVectors);
  // A panel of one vector has too few sums to keep the multipliers busy, so they are made even.
  const auto panelAt = [&](Index panel) { return partOf(vectors, panels, panel); };
  inParallel(threadsFor(vectors * steps * 256, panels), panels, [&](Index, Range mine) {
    for (Index panel = mine.begin; panel < mine.end; ++panel) {
      packPanel(input, panelAt(panel), packed + panelAt(panel).begin * steps * kLanes);
    }
  });

  const Index blocks = divideUp(weight.rows, kOutputs);
  const Index threads = threadsFor(vectors * kLanes * steps * weight.rows, blocks);
  inParallel(threads, blocks, [&](Index, Range mine) {
    Block block;
    block.depth = input.columns;
    block.outStride = weight.rows;
    block.prefetchStep = divideUp(kOutputs * Index{sizeof(Quad)}, panels);
    for (Index first = mine.begin * kOutputs; first < mine.end * kOutputs; first += kOutputs) {
      block.outputs = std::min(kOutputs, weight.rows - first);
      for (Index n = 0; n < kOutputs; ++n) {
        block.weights[n] = weight.data + (first + std::min(n, block.outputs - 1)) * weight.stride;
      }
      for (Index n = 0; n < kOutputs; n += 4) {
        const bool hasBias = bias != nullptr && n < block.outputs;
        block.bias[n / 4] = hasBias ? loadQuadUpTo(bias + first + n, block.outputs - n) : Quad{};
      }
      block.prefetch = reinterpret_cast<const char*>(block.weights[kOutputs - 1] + input.columns);
      for (Index panel = 0; panel < panels; ++panel) {
        const Range range = panelAt(panel);
        block.panel = packed + range.begin * steps * kLanes;
        block.out = out + range.begin * kQuads * weight.rows + first;
        block.rows = input.rows - range.begin * kQuads;
        kMultiply[static_cast<std::size_t>(range.size() - 1)](block);
        block.prefetch += steps * block.prefetchStep;
      }
    }
  });
}

/// One row needs no packing: each vector holds consecutive terms of one dot product.
[[gnu::flatten]] void linearRow(const float* input, const Matrix& weight, const float* bias,
                                float* out, Range blocks) {
  const Index depth = weight.columns;
  for (Index first = blocks.begin * kOutputs; first < blocks.end * kOutputs; first += kOutputs) {
    const float* rows[kOutputs];
    unrolled<kOutputs>([&](Index n) {
      rows[n] = weight.data + std::min(first + n, weight.rows - 1) * weight.stride;
    });
    Vec sums[kOutputs] = {};
    const auto addTerms = [&](Index k, Index left) {
      const Vec inputs = loadUpTo(input + k, left);
      unrolled<kOutputs>([&](Index n) {
        __builtin_prefetch(rows[n] + k + kOutputs * weight.stride, 0, 2);
        sums[n] += inputs * loadUpTo(rows[n] + k, left);
      });
    };
    Index k = 0;
    for (; k + kLanes <= depth; k += kLanes) addTerms(k, kLanes);
    if (k < depth) addTerms(k, depth - k);
    unrolled<kOutputs / 4>([&](Index i) {
      const Index left = weight.rows - first - 4 * i;
      if (left <= 0) return;
      const Vec totals = sumQuads(&sums[4 * i]);
      Quad total = bias != nullptr ? loadQuadUpTo(bias + first + 4 * i, left) : Quad{};
      unrolled<kQuads>([&](Index q) { total += quadOf(totals, q); });
      storeQuadUpTo(out + first + 4 * i, total, left);
    });
  }
}

/// The same for a large weight, which is read in its order in memory.
[[gnu::flatten]] void linearRowInOrder(const float* input, const Matrix& weight, const float* bias,
                                       float* out, Range rows) {
  constexpr Index kSums = 4;
  const Index depth = weight.columns;
  for (Index n = rows.begin; n < rows.end; ++n) {
    const float* row = weight.data + n * weight.stride;
    Vec sums[kSums] = {};
    Index k = 0;
    for (; k + kSums * kLanes <= depth; k += kSums * kLanes) {
      prefetchAhead<kSums * kLanes>(row + k);
      unrolled<kSums>(
          [&](Index i) { sums[i] += load(input + k + i * kLanes) * load(row + k + i * kLanes); });
    }
    for (; k < depth; k += kLanes) {
      sums[0] += loadUpTo(input + k, depth - k) * loadUpTo(row + k, depth - k);
    }
    const Vec totals = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    Quad total{};
    unrolled<kQuads>([&](Index q) { total += quadOf(totals, q); });
    out[n] = (total[0] + total[1]) + (total[2] + total[3]) + (bias != nullptr ? bias[n] : 0);
  }
}

}  // namespace

void linear(const Matrix& input, const Matrix& weight, const float* bias, float* out) {
  if (input.rows == 0) return;
  if (input.rows == 1 && isBestReadInOrder(weight)) {
    return inParallel(
        threadsFor(4 * weight.rows * weight.columns, weight.rows), weight.rows,
        [&](Index, Range mine) { linearRowInOrder(input.data, weight, bias, out, mine); });
  }
  if (input.rows == 1) {
    const Index blocks = divideUp(weight.rows, kOutputs);
    return inParallel(threadsFor(4 * weight.rows * weight.columns, blocks), blocks,
                      [&](Index, Range mine) { linearRow(input.data, weight, bias, out, mine); });
  }
  constexpr Index kPanelRows = kPanelVectors * kQuads;
  const Index depth = roundUp(std::max<Index>(input.columns, 1), 4);
  Index partRows = roundUp(input.rows, kQuads);
  if (partRows * depth > kPackedFloats) {
    partRows = roundUp(divideUp(input.rows, divideUp(partRows * depth, kPackedFloats)), kPanelRows);
  }
  const Scratch packed(partRows * depth);
  for (Index row = 0; row < input.rows; row += partRows) {
    const Matrix part{input.data + row * input.stride, std::min(partRows, input.rows - row),
                      input.columns, input.stride};
    linearPart(part, weight, bias, out + row * weight.rows, packed.of());
  }
}

}  // namespace pyplex::kernels
