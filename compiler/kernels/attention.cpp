// Attention for one head and a few queries at a time, so that the scores never leave the cache.
#include <limits>
#include <numbers>

#include "tile.h"

namespace pyplex::kernels {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr Index kQueriesAtOnce = 4 * kTileRows;

/// For x <= 0, to within about one unit in the last place. A result below 2^-126 is 0.
Vec exponential(Vec x) {
  // x = n ln 2 + r. Adding kShift rounds n to an integer, and leaves n + 127 in the lowest bits.
  constexpr float kShift = 0x1.8p23F + 127;
  constexpr float kLn2High = 0x1.62ep-1F;  // so few bits that n times it is exact
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - double{kLn2High});
  const Vec shifted = x * std::numbers::log2e_v<float> + kShift;
  const Vec n = shifted - kShift;
  const Vec r = x - n * kLn2High - n * kLn2Low;
  Vec series = broadcast(1.0F / 5040);
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = series * r + term;
  }
  const auto power = reinterpret_cast<Vec>(reinterpret_cast<IntVec>(shifted) << 23);
  return x < -87.0F ? Vec{} : series * power;
}

template <typename Combine>
float reduce(Vec value, Combine combine) {
  Quad quad = quadOf(value, 0);
  unrolled<kQuads - 1>([&](Index q) { quad = combine(quad, quadOf(value, q + 1)); });
  return combine(combine(quad[0], quad[1]), combine(quad[2], quad[3]));
}

/// In place, over the first `visible` of `count` scores. The rest become 0. So do all, if the mask
/// hides every key, as in torch.
void softmax(float* scores, Index visible, Index count, float scale, const float* mask) {
  const auto larger = [](auto a, auto b) { return a > b ? a : b; };
  IntVec lanes;
  unrolled<kLanes>([&](Index i) { lanes[i] = static_cast<std::int32_t>(i); });
  Vec largest = broadcast(-kInfinity);
  for (Index i = 0; i < count; i += kLanes) {
    Vec value = load(scores + i) * scale;
    if (mask != nullptr) value += loadUpTo(mask + i, count - i);
    value = lanes < static_cast<std::int32_t>(visible - i) ? value : broadcast(-kInfinity);
    store(scores + i, value);
    largest = larger(value, largest);
  }
  const float top = reduce(largest, larger);
  const float shift = top == -kInfinity ? 0 : top;
  Vec sums{};
  for (Index i = 0; i < count; i += kLanes) {
    const Vec value = exponential(load(scores + i) - shift);
    store(scores + i, value);
    sums += value;
  }
  const float sum = reduce(sums, [](auto a, auto b) { return a + b; });
  const float factor = sum == 0 ? 0 : 1 / sum;
  for (Index i = 0; i < count; i += kLanes) store(scores + i, load(scores + i) * factor);
}

}  // namespace

void attention(const AttentionShape& shape, const Heads& query, const Heads& key,
               const Heads& value, const Heads& mask, float* out) {
  const Index keyStride = roundUp(shape.keys, kPanelWidth);
  const Index scoreStride = keyStride + kCacheLine;
  const Index valueStride = roundUp(shape.features, kLanes);
  const Index outStride = shape.heads * shape.features;
  const Index blocks = divideUp(shape.queries, kQueriesAtOnce);
  const Index tasks = shape.batch * shape.heads * blocks;
  const Index threads = threadsFor(2 * shape.batch * shape.queries * shape.keys * outStride, tasks);
  const Scratch scratch(keyStride * 2 * valueStride + kQueriesAtOnce * scoreStride, threads);

  inParallel(threads, tasks, [&](Index thread, Range mine) {
    float* keys = scratch.of(thread);  // as [panel][feature][key]
    float* values = keys + keyStride * valueStride;
    float* scores = values + keyStride * valueStride;
    Tile tile;
    for (Index task = mine.begin; task < mine.end; ++task) {
      const Index batch = task / blocks / shape.heads;
      const Index head = task / blocks % shape.heads;
      const auto rowsOf = [&](const Heads& heads, Range rows) {
        const Index offset = batch * heads.batchStride + head * heads.headStride;
        return Matrix{heads.data + offset + rows.begin * heads.positionStride, rows.size(),
                      shape.features, heads.positionStride};
      };
      if (task == mine.begin || task % blocks == 0) {
        readColumns(rowsOf(key, {0, shape.keys}), [&](Index feature, Index first, Vec vector) {
          const Index lane = first % kPanelWidth;
          store(keys + (first - lane) * shape.features + feature * kPanelWidth + lane, vector);
        });
        copyPadded(rowsOf(value, {0, shape.keys}), values, valueStride);
      }
      const Range rows = partOf(shape.queries, blocks, task % blocks);
      const Index count = shape.isCausal ? std::min(shape.keys, rows.end) : shape.keys;

      tile.panelStride = kPanelWidth;
      tile.outStride = scoreStride;
      for (Index first = 0; first < count; first += kPanelWidth) {
        tile.panel = keys + first * shape.features;
        tile.columns = std::min(kPanelWidth, roundUp(count - first, kLanes));
        tile.out = scores + first;
        multiplyRows(tile, rowsOf(query, rows));
      }
      for (Index row = rows.begin; row < rows.end; ++row) {
        softmax(scores + (row - rows.begin) * scoreStride,
                shape.isCausal ? std::min(count, row + 1) : count, count, shape.scale,
                mask.data != nullptr ? rowsOf(mask, {row, row}).data : nullptr);
      }
      tile.panelStride = valueStride;
      tile.outStride = outStride;
      for (Index first = 0; first < shape.features; first += kPanelWidth) {
        tile.panel = values + first;
        tile.columns = std::min(kPanelWidth, shape.features - first);
        tile.out =
            out + (batch * shape.queries + rows.begin) * outStride + head * shape.features + first;
        multiplyRows(tile, {scores, rows.size(), count, scoreStride});
      }
    }
  });
}

}  // namespace pyplex::kernels
