// The inner loop of every kernel but linear(): a few rows times a narrow panel, summed in
// registers.
#pragma once

#include "support.h"

namespace pyplex::kernels {

constexpr Index kTileRows = 6;
constexpr Index kTileVectors = kRegisters / 8;
constexpr Index kPanelWidth = kTileVectors * kLanes;

/// out = initial + rows * panel.
struct Tile {
  /// A row consists of `runs` runs of `depth` floats, which start at `runOffsets` from this.
  const float* rows[kTileRows];
  Index rowCount = 0;
  Index depth = 0;
  Index runs = 1;
  const Index* runOffsets = &kNoOffset;

  /// At most kPanelWidth columns. It is read in whole vectors, so its rows must be padded to them.
  const float* panel = nullptr;
  Index panelStride = kPanelWidth;
  Index columns = 0;

  /// Null for zeros, a bias with a stride of 0, or `out` itself to add to it.
  const float* initial = nullptr;
  Index initialStride = 0;
  float* out = nullptr;
  Index outStride = 0;

  /// Memory that is needed soon. Each term fetches a panel's width of it, and moves on by the step.
  const char* prefetch = reinterpret_cast<const char*>(this);
  Index prefetchStep = 0;

  static constexpr Index kNoOffset = 0;
};

/// Advances tile.prefetch.
void multiplyTile(Tile& tile);

/// Multiplies every row of `input` by the tile's panel. `initial` and `out` are the first row's.
void multiplyRows(Tile& tile, const Matrix& input);

/// Calls put(column, offset, vector) for each column of `matrix`, as vectors that hold its rows
/// from `offset` on. That transposes it. The last row stands in for those that a vector lacks.
template <typename Put>
[[gnu::flatten]] void readColumns(const Matrix& matrix, Put put) {
  for (Index offset = 0; offset < matrix.rows; offset += kLanes) {
    const float* rows[kLanes];
    for (Index i = 0; i < kLanes; ++i) {
      rows[i] = matrix.data + std::min(offset + i, matrix.rows - 1) * matrix.stride;
    }
    const auto readFour = [&](Index column, Index count) {
      const auto gather = [&](Index lane) {
        return gatherQuads(
            [&](Index q) { return loadQuadUpTo(rows[4 * q + lane] + column, count); });
      };
      const std::array<Vec, 4> columns = transposeQuads(gather(0), gather(1), gather(2), gather(3));
      unrolled<4>([&](Index i) {
        if (i < count) put(column + i, offset, columns[static_cast<std::size_t>(i)]);
      });
    };
    Index column = 0;
    for (; column + 4 <= matrix.columns; column += 4) readFour(column, 4);
    if (column < matrix.columns) readFour(column, matrix.columns - column);
  }
}

/// Copies `matrix` to rows that are `stride` apart, and pads each with zeros to whole vectors.
void copyPadded(const Matrix& matrix, float* to, Index stride);

}  // namespace pyplex::kernels
