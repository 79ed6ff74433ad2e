// A product with a weight that is stored as [input][output], which tiles can read in place.
#include "tile.h"

namespace pyplex::kernels {

void matmul(const Matrix& input, const Matrix& weight, const float* bias, float* out) {
  // A pass reads a band of the weight's rows from end to end, which is near their order in memory.
  // A short input is limited by memory, and the processor follows only so many streams.
  constexpr Index kMaxBandRows = 96;
  constexpr Index kRowsAtOnce = 16 * kTileRows;
  const Index bandRows = input.rows <= kTileRows ? 8 : kMaxBandRows;
  const Index panels = divideUp(weight.columns, kPanelWidth);
  const Index work = roundUp(input.rows, 4) * weight.rows * weight.columns;
  inParallel(threadsFor(work, panels), panels, [&](Index, Range mine) {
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
