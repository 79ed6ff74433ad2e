// A product with a weight that is stored as [input][output], which tiles can read in place.
#include "tile.h"

namespace pyplex::kernels {
namespace {

/// One row of input: adds each of the weight's rows in turn to the result, which stays in cache.
[[gnu::flatten]] void matmulRowInOrder(const float* input, const Matrix& weight, const float* bias,
                                       float* out) {
  constexpr Index kStep = 4 * kLanes;
  for (Index n = 0; n < weight.columns; ++n) out[n] = bias != nullptr ? bias[n] : 0;
  for (Index k = 0; k < weight.rows; ++k) {
    const float* row = weight.data + k * weight.stride;
    const Vec factor = broadcast(input[k]);
    const auto add = [&](Index n, Index left) {
      storeUpTo(out + n, loadUpTo(out + n, left) + factor * loadUpTo(row + n, left), left);
    };
    Index n = 0;
    for (; n + kStep <= weight.columns; n += kStep) {
      prefetchAhead<kStep>(row + n);
      unrolled<kStep / kLanes>([&](Index v) { add(n + v * kLanes, kLanes); });
    }
    for (; n < weight.columns; n += kLanes) add(n, weight.columns - n);
  }
}

}  // namespace

void matmul(const Matrix& input, const Matrix& weight, const float* bias, float* out) {
  const Index panels = divideUp(weight.columns, kPanelWidth);
  const Index threads = threadsFor(roundUp(input.rows, 4) * weight.rows * weight.columns, panels);
  if (input.rows == 1 && threads == 1 && isBestReadInOrder(weight)) {
    return matmulRowInOrder(input.data, weight, bias, out);
  }
  // A pass reads a band of the weight's rows from end to end, which is near their order in memory.
  // A short input is limited by memory, and the processor follows only so many streams.
  constexpr Index kMaxBandRows = 96;
  constexpr Index kRowsAtOnce = 16 * kTileRows;
  const Index bandRows = input.rows <= kTileRows ? 8 : kMaxBandRows;
  inParallel(threads, panels, [&](Index, Range mine) {
    alignas(64) float copy[kMaxBandRows * kPanelWidth];
    const Range columns{mine.begin * kPanelWidth, mine.end * kPanelWidth};
    Tile tile;
    tile.outStride = weight.columns;
    for (Index row = 0; row < input.rows; row += kRowsAtOnce) {
      const Index rows = std::min(kRowsAtOnce, input.rows - row);
      for (Index k = 0; k == 0 || k < weight.rows; k += bandRows) {
        const Index depth = std::min(bandRows, weight.rows - k);
        for (Index n = columns.begin; n < columns.end; n += kPanelWidth) {
          tile.columns = std::min(kPanelWidth, weight.columns - n);
          tile.panel = weight.data + k * weight.stride + n;
          tile.panelStride = weight.stride;
          // Fetch two bands ahead for a short input, and otherwise two panels ahead.
          const Index ahead = 2 * (rows <= kTileRows ? depth * weight.stride : kPanelWidth);
          tile.prefetch = reinterpret_cast<const char*>(tile.panel + ahead);
          tile.prefetchStep = weight.stride * Index{sizeof(float)};
          if (tile.columns % kLanes != 0 || rows > kTileRows) {
            copyPadded({tile.panel, depth, tile.columns, weight.stride}, copy, kPanelWidth);
            tile.panel = copy;
            tile.panelStride = kPanelWidth;
          }
          tile.initial = k > 0             ? out + row * weight.columns + n
                         : bias != nullptr ? bias + n
                                           : nullptr;
          tile.initialStride = k > 0 ? weight.columns : 0;
          tile.out = out + row * weight.columns + n;
          for (Index first = 0; first < rows; first += kTileRows) {
            multiplyRows(tile, {input.data + (row + first) * input.stride + k,
                                std::min(kTileRows, rows - first), depth, input.stride});
            tile.prefetchStep = 0;
          }
        }
      }
    }
  });
}

}  // namespace pyplex::kernels
