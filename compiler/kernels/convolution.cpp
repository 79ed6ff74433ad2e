// A convolution as a matrix product: each output pixel's window of the input times a panel of
// filters. With the channels last, a window is a few contiguous runs, so it need not be copied.
#include <vector>

#include "tile.h"
#include "winograd.h"

namespace pyplex::kernels {
namespace {

Size2d outputSize(Size2d input, const Filters& filters) {
  const auto along = [&](Index Size2d::*side) {
    const Index window = (filters.size.*side - 1) * filters.dilation.*side + 1;
    return (input.*side + 2 * filters.padding.*side - window) / filters.stride.*side + 1;
  };
  return {along(&Size2d::height), along(&Size2d::width)};
}

/// Copies the images into the middle of larger ones, with a border of zeros.
void pad(const Images& input, Size2d padding, Size2d size, float* to) {
  const Index rowSize = size.width * input.channels;
  const Index border = padding.width * input.channels;
  const Index rows = input.count * size.height;
  inParallel(threadsFor(16 * rows * rowSize, rows), rows, [&](Index, Range mine) {
    for (Index row = mine.begin; row < mine.end; ++row) {
      const Index y = row % size.height - padding.height;
      const Index inside = y >= 0 && y < input.size.height ? rowSize - 2 * border : 0;
      float* next = std::fill_n(to + row * rowSize, border, 0.0F);
      next = std::copy_n(input.data + (row / size.height * input.size.height + y) * inside, inside,
                         next);
      std::fill(next, to + (row + 1) * rowSize, 0.0F);
    }
  });
}

/// Packs some filters as [height][width][channel][filter], which is the order of a window.
void packFilters(const Filters& filters, Index channels, Range columns, float* panel) {
  const Index taps = filters.size.height * filters.size.width;
  const Index depth = taps * channels;
  Index tap = 0;
  Index channel = 0;
  readColumns({filters.data + columns.begin * depth, columns.size(), depth, depth},
              [&](Index, Index offset, Vec value) {
                store(panel + (tap * channels + channel) * kPanelWidth + offset, value);
                if (++tap < taps) return;
                tap = 0;
                if (++channel == channels) channel = 0;
              });
}

/// The input has its padding already.
void direct(const Images& input, const Filters& filters, const float* bias, Size2d outSize,
            float* out) {
  const Index channels = input.channels;
  const Index rowSize = input.size.width * channels;
  const Index runWidth = filters.dilation.width == 1 ? filters.size.width : 1;
  std::vector<Index> runOffsets;
  for (Index y = 0; y < filters.size.height; ++y) {
    for (Index x = 0; x < filters.size.width; x += runWidth) {
      runOffsets.push_back(y * filters.dilation.height * rowSize +
                           x * filters.dilation.width * channels);
    }
  }
  const Index depth = filters.size.height * filters.size.width * channels;
  const Index pixels = input.count * outSize.height * outSize.width;
  const Index tiles = divideUp(pixels, kTileRows);
  const Index tasks = divideUp(filters.count, kPanelWidth) * tiles;
  const Index threads = threadsFor(pixels * depth * filters.count, tasks);
  const Scratch panels(depth * kPanelWidth, threads);

  inParallel(threads, tasks, [&](Index thread, Range mine) {
    Tile tile;
    tile.depth = runWidth * channels;
    tile.runs = std::ssize(runOffsets);
    tile.runOffsets = runOffsets.data();
    tile.panel = panels.of(thread);
    tile.outStride = filters.count;
    tile.prefetchStep = kPanelWidth * Index{sizeof(float)} / tiles;
    for (Index task = mine.begin; task < mine.end; ++task) {
      const Index first = task / tiles * kPanelWidth;
      if (task == mine.begin || task % tiles == 0) {
        tile.columns = std::min(kPanelWidth, filters.count - first);
        tile.initial = bias != nullptr ? bias + first : nullptr;
        packFilters(filters, channels, {first, first + tile.columns}, panels.of(thread));
        tile.prefetch =
            reinterpret_cast<const char*>(filters.data + (first + tile.columns) * depth);
      }
      const Range rows = partOf(pixels, tiles, task % tiles);
      Index x = rows.begin % outSize.width;
      Index y = rows.begin / outSize.width % outSize.height;
      Index image = rows.begin / outSize.width / outSize.height;
      for (Index r = 0; r < rows.size(); ++r) {
        tile.rows[r] = input.data +
                       (image * input.size.height + y * filters.stride.height) * rowSize +
                       x * filters.stride.width * channels;
        if (++x == outSize.width) x = 0, ++y;
        if (y == outSize.height) y = 0, ++image;
      }
      tile.rowCount = rows.size();
      tile.out = out + rows.begin * filters.count + first;
      multiplyTile(tile);
    }
  });
}

}  // namespace

void convolution(const Images& input, const Filters& filters, const float* bias, float* out) {
  if (input.count == 0) return;
  const Size2d outSize = outputSize(input.size, filters);
  const Size2d padding = filters.padding;
  if (suitsWinograd(input, filters, outSize)) return winograd(input, filters, bias, outSize, out);
  if (padding.height == 0 && padding.width == 0) return direct(input, filters, bias, outSize, out);
  const Size2d size{input.size.height + 2 * padding.height, input.size.width + 2 * padding.width};
  const Scratch padded(input.count * size.height * size.width * input.channels);
  pad(input, padding, size, padded.of());
  direct({padded.of(), input.count, size, input.channels}, filters, bias, outSize, out);
}

}  // namespace pyplex::kernels
