// Winograd's F(4x4, 3x3) convolution, as Lavin and Gray describe it for neural networks.
//
// A 6x6 patch of the input gives 4x4 outputs. The patch and the 3x3 filter are each transformed to
// 36 points, at which convolving is a plain product: 36 multiplications in place of 144. Summing
// over the channels makes that one matrix product for each point. A last transform gives the
// outputs. Each transform is one-dimensional, and is applied to the columns and then to the rows.
//
// The transforms evaluate polynomials at 0, +-a, +-b and infinity. With a = 1/sqrt(2) and
// b = sqrt(2) they round less than with the usual 1 and 2.
#include "winograd.h"

#include <numbers>

#include "tile.h"

namespace pyplex::kernels {
namespace {

constexpr Index kPatch = 6;
constexpr Index kStep = 4;
constexpr Index kPoints = kPatch * kPatch;
/// These bound the scratch space, so that it stays near the second-level cache.
constexpr Index kPatchesAtOnce = 56;
constexpr Index kChannelsAtOnce = 32;

constexpr float kB = std::numbers::sqrt2_v<float>;
constexpr float kA = kB / 2;

std::array<Vec, kPatch> transformInput(const std::array<Vec, kPatch>& d) {
  const Vec evenA = d[4] - 2.0F * d[2];
  const Vec oddA = d[3] - 2.0F * d[1];
  const Vec evenB = d[4] - 0.5F * d[2];
  const Vec oddB = d[3] - 0.5F * d[1];
  return {d[0] - 2.5F * d[2] + d[4], evenA + kA * oddA, evenA - kA * oddA,
          evenB + kB * oddB,         evenB - kB * oddB, d[1] - 2.5F * d[3] + d[5]};
}

std::array<Vec, kPatch> transformFilter(const std::array<Vec, 3>& g) {
  const Vec evenA = g[0] + 0.5F * g[2];
  const Vec evenB = g[0] + 2.0F * g[2];
  return {g[0], evenA + kA * g[1], evenA - kA * g[1], evenB + kB * g[1], evenB - kB * g[1], g[2]};
}

std::array<Vec, kStep> transformOutput(const std::array<Vec, kPatch>& m) {
  // Interpolation divides each point by the product of its distances from the others.
  constexpr float kOverA = 1 / -1.5F;
  constexpr float kOverB = 1 / 6.0F;
  const Vec evenA = m[1] + m[2];
  const Vec oddA = m[1] - m[2];
  const Vec evenB = m[3] + m[4];
  const Vec oddB = m[3] - m[4];
  return {m[0] + kOverA * evenA + kOverB * evenB, kOverA * kA * oddA + kOverB * kB * oddB,
          kOverA / 2 * evenA + kOverB * 2 * evenB,
          m[5] + kOverA * kA / 2 * oddA + kOverB * kB * 2 * oddB};
}

/// Transforms a square that get(row, column) reads, and calls put(row, column, vector).
template <std::size_t In, std::size_t Out, typename Get, typename Put>
void transformSquare(std::array<Vec, Out> (*transform)(const std::array<Vec, In>&), Get get,
                     Put put) {
  std::array<Vec, In> rows[Out];
  unrolled<In>([&](std::size_t column) {
    std::array<Vec, In> line;
    unrolled<In>([&](std::size_t row) { line[row] = get(row, column); });
    const std::array<Vec, Out> result = transform(line);
    unrolled<Out>([&](std::size_t row) { rows[row][column] = result[row]; });
  });
  unrolled<Out>([&](std::size_t row) {
    const std::array<Vec, Out> result = transform(rows[row]);
    unrolled<Out>([&](std::size_t column) { put(row, column, result[column]); });
  });
}

/// Where a patch's outputs start.
struct Corner {
  Index image;
  Index y;
  Index x;
};

/// Some patches times some panels of filters, on one thread.
class Winograd {
 public:
  Winograd(const Images& input, const Filters& filters, const float* bias, Size2d outSize,
           float* out, Index maxPatches)
      : input_(input),
        filters_(filters),
        bias_(bias),
        outSize_(outSize),
        out_(out),
        channelStride_(roundUp(input.channels, kLanes)),
        // An odd number of cache lines keeps the 36 points in different sets of the cache.
        inputStride_(roundUp(maxPatches * channelStride_, 2 * kCacheLine) + kCacheLine),
        sumStride_(roundUp(maxPatches * kPanelWidth, 2 * kCacheLine) + kCacheLine) {}

  Index scratchSize() const { return kPoints * (inputStride_ + kFilterStride + sumStride_); }

  void run(Range patches, Range panels, float* scratch) const {
    float* inputs = scratch;
    float* filters = inputs + kPoints * inputStride_;
    float* sums = filters + kPoints * kFilterStride;
    for (Index i = 0; i < patches.size(); ++i) {
      readPatch(cornerOf(patches.begin + i), inputs + i * channelStride_);
    }
    Tile tile;
    tile.outStride = tile.initialStride = kPanelWidth;
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      const Range columns{panel * kPanelWidth, std::min((panel + 1) * kPanelWidth, filters_.count)};
      tile.columns = roundUp(columns.size(), kLanes);
      // The next panel's filters arrive from memory while this one is multiplied.
      tile.prefetch = reinterpret_cast<const char*>(filterAt(columns.end, 0));
      tile.prefetchStep = kPanelWidth / divideUp(patches.size(), kTileRows);
      for (Index channel = 0; channel < input_.channels; channel += kChannelsAtOnce) {
        const Index depth = std::min(kChannelsAtOnce, input_.channels - channel);
        readFilters(columns, {channel, channel + depth}, filters);
        for (Index point = 0; point < kPoints; ++point) {
          tile.panel = filters + point * kFilterStride;
          tile.out = sums + point * sumStride_;
          tile.initial = channel == 0 ? nullptr : tile.out;
          multiplyRows(tile, {inputs + point * inputStride_ + channel, patches.size(), depth,
                              channelStride_});
        }
      }
      for (Index i = 0; i < patches.size(); ++i) {
        writeOutputs(sums + i * kPanelWidth, cornerOf(patches.begin + i), columns);
      }
    }
  }

 private:
  static constexpr Index kFilterStride = kChannelsAtOnce * kPanelWidth + kCacheLine;

  Corner cornerOf(Index patch) const {
    const Index across = divideUp(outSize_.width, kStep);
    const Index down = divideUp(outSize_.height, kStep);
    return {patch / across / down, patch / across % down * kStep, patch % across * kStep};
  }

  const float* filterAt(Index filter, Index channel) const {
    return filters_.data + (filter * input_.channels + channel) * 9;
  }

  [[gnu::flatten]] void readPatch(Corner corner, float* to) const {
    const auto [height, width] = input_.size;
    const float* pixels[kPatch][kPatch];
    for (Index row = 0; row < kPatch; ++row) {
      for (Index column = 0; column < kPatch; ++column) {
        const Index y = corner.y + row - filters_.padding.height;
        const Index x = corner.x + column - filters_.padding.width;
        const bool isInside = y >= 0 && y < height && x >= 0 && x < width;
        pixels[row][column] =
            isInside ? input_.data + ((corner.image * height + y) * width + x) * input_.channels
                     : nullptr;
      }
    }
    const Index stride = inputStride_;
    for (Index c = 0, left = input_.channels; left > 0; c += kLanes, left -= kLanes) {
      const auto get = [&](Index row, Index column) {
        return pixels[row][column] != nullptr ? loadUpTo(pixels[row][column] + c, left) : Vec{};
      };
      transformSquare(transformInput, get, [&](Index row, Index column, Vec value) {
        store(to + (row * kPatch + column) * stride + c, value);
      });
    }
  }

  [[gnu::flatten]] void readFilters(Range columns, Range channels, float* to) const {
    Vec taps[kChannelsAtOnce * 9];
    for (Index offset = 0; offset < columns.size(); offset += kLanes) {
      readColumns(
          {filterAt(columns.begin + offset, channels.begin),
           std::min(kLanes, columns.size() - offset), channels.size() * 9, input_.channels * 9},
          [&](Index tap, Index, Vec value) { taps[tap] = value; });
      for (Index c = 0; c < channels.size(); ++c) {
        const auto get = [&](Index row, Index column) { return taps[c * 9 + row * 3 + column]; };
        transformSquare(transformFilter, get, [&](Index row, Index column, Vec value) {
          store(to + (row * kPatch + column) * kFilterStride + c * kPanelWidth + offset, value);
        });
      }
    }
  }

  [[gnu::flatten]] void writeOutputs(const float* sums, Corner corner, Range columns) const {
    const auto [height, width] = outSize_;
    const Index count = filters_.count;
    const Index stride = sumStride_;
    float* first = out_ + ((corner.image * height + corner.y) * width + corner.x) * count;
    for (Index n = columns.begin; n < columns.end; n += kLanes, sums += kLanes) {
      const Vec bias = bias_ != nullptr ? loadUpTo(bias_ + n, count - n) : Vec{};
      const auto get = [&](Index row, Index column) {
        return load(sums + (row * kPatch + column) * stride);
      };
      transformSquare(transformOutput, get, [&, size = outSize_](Index y, Index x, Vec value) {
        if (corner.y + y >= size.height || corner.x + x >= size.width) return;
        storeUpTo(first + (y * size.width + x) * count + n, value + bias, count - n);
      });
    }
  }

  const Images& input_;
  const Filters& filters_;
  const float* const bias_;
  const Size2d outSize_;
  float* const out_;
  /// In the scratch space: from one patch's channels to the next's, and from one point to the next.
  const Index channelStride_;
  const Index inputStride_;
  const Index sumStride_;
};

Index countPatches(const Images& input, Size2d outSize) {
  return input.count * divideUp(outSize.height, kStep) * divideUp(outSize.width, kStep);
}

}  // namespace

bool suitsWinograd(const Images& input, const Filters& filters, Size2d outSize) {
  const auto is = [](Size2d size, Index side) { return size.height == side && size.width == side; };
  if (!is(filters.size, 3) || !is(filters.stride, 1) || !is(filters.dilation, 1)) return false;
  // In multiplications for each channel and filter. Transforming a filter takes as long as this.
  constexpr Index kFilterCost = 200;
  const Index direct = 9 * input.count * outSize.height * outSize.width;
  return std::min(input.channels, filters.count) >= 16 &&
         kPoints * countPatches(input, outSize) + kFilterCost < direct;
}

void winograd(const Images& input, const Filters& filters, const float* bias, Size2d outSize,
              float* out) {
  const Index patches = countPatches(input, outSize);
  const Index panels = divideUp(filters.count, kPanelWidth);
  const Index work = kPoints * patches * input.channels * filters.count;
  const Index threads = threadsFor(work, divideUp(patches, kTileRows) * panels);
  // Threads that share patches each transform them, and likewise for filters. Split what is larger.
  Index blocks = divideUp(patches, kPatchesAtOnce);
  const Index groups = std::min(panels, divideUp(threads, blocks));
  blocks = std::min(patches, roundUp(blocks, divideUp(threads, groups)));

  const Winograd plan(input, filters, bias, outSize, out, divideUp(patches, blocks));
  const Scratch scratch(plan.scratchSize(), threads);
  inParallel(threads, blocks * groups, [&](Index thread, Range mine) {
    for (Index task = mine.begin; task < mine.end; ++task) {
      plan.run(partOf(patches, blocks, task / groups), partOf(panels, groups, task % groups),
               scratch.of(thread));
    }
  });
}

}  // namespace pyplex::kernels
