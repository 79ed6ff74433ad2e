// Compares each kernel with plain loops in double precision, on seeded random shapes.
#include "compiler/kernels/kernels.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

extern "C" void omp_set_num_threads(int count);  // NOLINT(readability-identifier-naming)

namespace pyplex::kernels {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Ends at an inaccessible page, so that reading or writing past it crashes.
class Floats {
 public:
  explicit Floats(Index count)
      : page_(static_cast<std::size_t>(getpagesize())),
        bytes_((static_cast<std::size_t>(count) * sizeof(float) / page_ + 2) * page_),
        start_(static_cast<char*>(
            mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
        data_(reinterpret_cast<float*>(start_ + bytes_ - page_) - count) {
    mprotect(data_ + count, page_, PROT_NONE);
    std::fill(reinterpret_cast<float*>(start_), data_ + count, kNan);
  }
  Floats(const Floats&) = delete;
  Floats& operator=(const Floats&) = delete;
  ~Floats() { munmap(start_, bytes_); }

  float* data() const { return data_; }
  float& operator[](Index index) const { return data_[index]; }

 private:
  std::size_t page_;
  std::size_t bytes_;
  char* start_;
  float* data_;
};

class Kernels : public testing::TestWithParam<int> {
 protected:
  Kernels() { omp_set_num_threads(GetParam()); }

  Index upTo(Index last) { return std::uniform_int_distribution<Index>(1, last)(random_); }
  bool coin() { return upTo(2) == 1; }

  /// What lies between the rows stays NaN, so a kernel that uses it gives NaN.
  void fill(const Floats& floats, Index rows, Index columns, Index stride) {
    std::uniform_real_distribution<float> values(-1, 1);
    for (Index i = 0; i < rows * columns; ++i) {
      floats[i / columns * stride + i % columns] = values(random_);
    }
  }
  void fill(const Floats& floats, Index count) { fill(floats, 1, count, count); }

  void checkProduct(Index rows, Index depth, Index columns, bool isLinear) {
    SCOPED_TRACE(testing::Message() << rows << " x " << depth << " x " << columns);
    const Index gap = coin() ? 0 : upTo(5);
    const Index weightRows = isLinear ? columns : depth;
    const Index weightColumns = isLinear ? depth : columns;
    const Index stride = weightColumns + gap;
    const Floats input(rows * (depth + gap) - gap);
    const Floats weight(weightRows * stride - gap);
    const Floats bias(columns);
    const Floats out(rows * columns);
    fill(input, rows, depth, depth + gap);
    fill(weight, weightRows, weightColumns, stride);
    fill(bias, columns);
    const bool hasBias = coin();
    (isLinear ? linear : matmul)({input.data(), rows, depth, depth + gap},
                                 {weight.data(), weightRows, weightColumns, stride},
                                 hasBias ? bias.data() : nullptr, out.data());
    for (Index i = 0; i < rows * columns; ++i) {
      const Index n = i % columns;
      double sum = hasBias ? bias[n] : 0;
      for (Index k = 0; k < depth; ++k) {
        sum += input[i / columns * (depth + gap) + k] *
               weight[isLinear ? n * stride + k : k * stride + n];
      }
      ASSERT_NEAR(out[i], sum, 1e-5 * std::sqrt(depth + 1)) << "at " << i;
    }
  }

  void checkConvolution(Images images, Filters filters) {
    const Index channels = images.channels;
    const auto along = [&](Index Size2d::*side) {
      const Index window = (filters.size.*side - 1) * filters.dilation.*side + 1;
      images.size.*side = std::max(images.size.*side, window);
      return (images.size.*side + 2 * filters.padding.*side - window) / filters.stride.*side + 1;
    };
    const Size2d size{along(&Size2d::height), along(&Size2d::width)};
    const Index taps = filters.size.height * filters.size.width;
    const Index inputs = images.count * images.size.height * images.size.width * channels;
    const Index outputs = images.count * size.height * size.width * filters.count;
    const Floats input(inputs);
    const Floats weight(filters.count * channels * taps);
    const Floats bias(filters.count);
    const Floats out(outputs);
    fill(input, inputs);
    fill(weight, filters.count * channels * taps);
    fill(bias, filters.count);
    images.data = input.data();
    filters.data = weight.data();
    const bool hasBias = coin();
    convolution(images, filters, hasBias ? bias.data() : nullptr, out.data());

    for (Index i = 0; i < outputs; ++i) {
      const Index filter = i % filters.count;
      const Index pixel = i / filters.count;
      double sum = hasBias ? bias[filter] : 0;
      for (Index tap = 0; tap < taps; ++tap) {
        const Index y = pixel / size.width % size.height * filters.stride.height +
                        tap / filters.size.width * filters.dilation.height - filters.padding.height;
        const Index x = pixel % size.width * filters.stride.width +
                        tap % filters.size.width * filters.dilation.width - filters.padding.width;
        if (y < 0 || y >= images.size.height || x < 0 || x >= images.size.width) continue;
        const Index image = pixel / size.width / size.height;
        const Index at = ((image * images.size.height + y) * images.size.width + x) * channels;
        for (Index c = 0; c < channels; ++c) {
          sum += input[at + c] * weight[(filter * channels + c) * taps + tap];
        }
      }
      ASSERT_NEAR(out[i], sum, 1e-5 * std::sqrt(channels * taps)) << "at " << i;
    }
  }

 private:
  std::mt19937 random_{static_cast<unsigned>(GetParam())};
};

TEST_P(Kernels, MultiplyMatricesOfAnySizeAndStride) {
  for (const bool isLinear : {true, false}) {
    for (int round = 0; round < 100; ++round) checkProduct(upTo(30), upTo(90), upTo(90), isLinear);
    checkProduct(130, 1030, 70, isLinear);  // in several parts, and on several threads
    checkProduct(1, 200, 2001, isLinear);   // one row, and a weight with short or long rows
    checkProduct(1, 700, 901, isLinear);
    for (int round = 0; round < 5; ++round) {
      checkProduct(1, 400 + upTo(300), 400 + upTo(500), isLinear);
    }
  }
}

TEST_P(Kernels, ConvolveWithAnyWindow) {
  for (int round = 0; round < 60; ++round) {
    SCOPED_TRACE(round);
    checkConvolution({nullptr, upTo(2), {upTo(12), upTo(12)}, upTo(20)},
                     {nullptr,
                      upTo(80),
                      {upTo(4), upTo(4)},
                      {upTo(3), upTo(3)},
                      {upTo(3) - 1, upTo(3) - 1},
                      {upTo(2), upTo(2)}});
  }
}

TEST_P(Kernels, ConvolveThreeByThreeInPatches) {
  for (int round = 0; round < 10; ++round) {
    SCOPED_TRACE(round);
    checkConvolution({nullptr, upTo(2), {6 + upTo(20), 6 + upTo(20)}, 15 + upTo(60)},
                     {nullptr, 15 + upTo(70), {3, 3}, {1, 1}, {upTo(3) - 1, upTo(3) - 1}, {1, 1}});
  }
}

TEST_P(Kernels, AttendWithAndWithoutMasks) {
  for (int round = 0; round < 40; ++round) {
    SCOPED_TRACE(round);
    const AttentionShape shape{upTo(2), upTo(3), upTo(60), upTo(90), upTo(80), 0.7F, coin()};
    const Index features = shape.features;
    const Index width = shape.heads * features;
    const Floats query(shape.batch * shape.queries * width);
    const Floats key(shape.batch * shape.keys * width);
    const Floats value(shape.batch * shape.keys * width);
    const Floats mask(shape.queries * shape.keys);
    const Floats out(shape.batch * shape.queries * width);
    fill(query, shape.batch * shape.queries * width);
    fill(key, shape.batch * shape.keys * width);
    fill(value, shape.batch * shape.keys * width);
    fill(mask, shape.queries * shape.keys);
    std::fill_n(mask.data(), shape.keys, -kInfinity);  // the first query sees nothing
    mask[upTo(shape.queries * shape.keys) - 1] = -kInfinity;
    const bool hasMask = coin();
    attention(shape, {query.data(), shape.queries * width, features, width},
              {key.data(), shape.keys * width, features, width},
              {value.data(), shape.keys * width, features, width},
              {hasMask ? mask.data() : nullptr, 0, 0, shape.keys}, out.data());

    for (Index row = 0; row < shape.batch * shape.queries * shape.heads; ++row) {
      const Index position = row / shape.heads % shape.queries;
      const Index first =
          row / shape.heads / shape.queries * shape.keys * width + row % shape.heads * features;
      std::vector<double> sums(static_cast<std::size_t>(features));
      double total = 0;
      for (Index k = 0; k < shape.keys && !(shape.isCausal && k > position); ++k) {
        double score = 0;
        for (Index f = 0; f < features; ++f) {
          score += query[row * features + f] * key[first + k * width + f];
        }
        const double weight =
            std::exp(score * shape.scale + (hasMask ? mask[position * shape.keys + k] : 0));
        total += weight;
        for (Index f = 0; double& sum : sums) sum += weight * value[first + k * width + f++];
      }
      for (Index f = 0; const double sum : sums) {
        ASSERT_NEAR(out[row * features + f++], total == 0 ? 0 : sum / total, 1e-5) << row;
      }
    }
  }
}

TEST_P(Kernels, KeepANanToItsOwnRow) {
  const std::vector<float> input{1, 2, 3, kNan, 0, 0, 1, 1, 1};
  const std::vector<float> weight{1, 1, 1};
  for (const bool isLinear : {true, false}) {
    std::vector<float> out(3);
    const Matrix matrix =
        isLinear ? Matrix{weight.data(), 1, 3, 3} : Matrix{weight.data(), 3, 1, 1};
    (isLinear ? linear : matmul)({input.data(), 3, 3, 3}, matrix, nullptr, out.data());
    EXPECT_EQ(out[0], 6);
    EXPECT_TRUE(std::isnan(out[1]));
    EXPECT_EQ(out[2], 3);
  }
}

INSTANTIATE_TEST_SUITE_P(Threads, Kernels, testing::Values(1, 3));

}  // namespace
}  // namespace pyplex::kernels
