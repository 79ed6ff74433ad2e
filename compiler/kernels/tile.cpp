#include "tile.h"

namespace pyplex::kernels {
namespace {

template <Index Rows, Index Vectors>
[[gnu::flatten]] void multiply(Tile& tile) {
  const Index lastLanes = tile.columns - (Vectors - 1) * kLanes;
  const auto lanesOf = [&](Index v) { return v == Vectors - 1 ? lastLanes : kLanes; };
  Vec sums[Rows][Vectors] = {};
  const float* panel = tile.panel;
  const char* prefetch = tile.prefetch;
  for (Index run = 0; run < tile.runs; ++run) {
    const Index end = tile.runOffsets[run] + tile.depth;
    for (Index k = tile.runOffsets[run]; k < end; ++k) {
      unrolled<kPanelWidth / kCacheLine>(
          [&](Index line) { __builtin_prefetch(prefetch + 64 * line, 0, 2); });
      Vec columns[Vectors];
      unrolled<Vectors>([&](Index v) { columns[v] = load(panel + v * kLanes); });
      unrolled<Rows>([&](Index r) {
        const Vec factor = broadcast(tile.rows[r][k]);
        unrolled<Vectors>([&](Index v) { sums[r][v] += factor * columns[v]; });
      });
      panel += tile.panelStride;
      prefetch += tile.prefetchStep;
    }
  }
  tile.prefetch = prefetch;
  if (const float* initial = tile.initial) {
    unrolled<Rows>([&](Index r) {
      unrolled<Vectors>([&](Index v) {
        sums[r][v] += loadUpTo(initial + r * tile.initialStride + v * kLanes, lanesOf(v));
      });
    });
  }
  unrolled<Rows>([&, out = tile.out, stride = tile.outStride](Index r) {
    unrolled<Vectors>(
        [&](Index v) { storeUpTo(out + r * stride + v * kLanes, sums[r][v], lanesOf(v)); });
  });
}

/// One function for each number of rows and of vectors.
constexpr auto kMultiply = []<Index... I>(std::integer_sequence<Index, I...>) {
  return std::array{multiply<I / kTileVectors + 1, I % kTileVectors + 1>...};
}
(std::make_integer_sequence<Index, kTileRows * kTileVectors>());

}  // namespace

void multiplyTile(Tile& tile) {
  const Index vectors = divideUp(tile.columns, kLanes);
  kMultiply[static_cast<std::size_t>((tile.rowCount - 1) * kTileVectors + vectors - 1)](tile);
}

void multiplyRows(Tile& tile, const Matrix& input) {
  tile.depth = input.columns;
  for (Index row = 0; row < input.rows; row += tile.rowCount) {
    // A tile of very few rows is slow, so the last two share what is left.
    const Index left = input.rows - row;
    tile.rowCount = left <= kTileRows ? left : std::min(kTileRows, (left + 1) / 2);
    for (Index r = 0; r < tile.rowCount; ++r) tile.rows[r] = input.data + (row + r) * input.stride;
    multiplyTile(tile);
    tile.out += tile.rowCount * tile.outStride;
    if (tile.initial != nullptr) tile.initial += tile.rowCount * tile.initialStride;
  }
}

void copyPadded(const Matrix& matrix, float* to, Index stride) {
  for (Index row = 0; row < matrix.rows; ++row) {
    for (Index column = 0; column < matrix.columns; column += kLanes) {
      store(to + row * stride + column,
            loadUpTo(matrix.data + row * matrix.stride + column, matrix.columns - column));
    }
  }
}

}  // namespace pyplex::kernels
