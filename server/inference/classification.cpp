#include "server/inference/classification.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <type_traits>

#include "base/text.h"
#include "server/errors.h"

namespace pyplex::server {
namespace {

double scoreAt(const NamedTensor& scores, std::size_t index) {
  return withElementType(*scores.datatype, [&]<typename T>(T) {
    const T element = static_cast<const T*>(scores.tensor.data())[index];
    if constexpr (std::is_arithmetic_v<T>) {
      return static_cast<double>(element);
    } else {
      return static_cast<double>(static_cast<float>(element));
    }
  });
}

std::string scoreText(const NamedTensor& scores, std::size_t index) {
  return withElementType(*scores.datatype, [&]<typename T>(T) {
    if constexpr (std::is_integral_v<T>) {
      return std::to_string(static_cast<const T*>(scores.tensor.data())[index]);
    } else {
      return std::to_string(scoreAt(scores, index));
    }
  });
}

}  // namespace

NamedTensor classify(const NamedTensor& scores, std::size_t count, const TensorSpec* spec) {
  const std::string what = "the classification of output " + base::inQuotes(scores.name);
  if (!scores.datatype || scores.datatype == DType::Bool) {
    throw RequestError(what + " needs numbers, not " + std::string(datatypeName(scores.datatype)));
  }
  // As in Triton, an output whose first size is fixed has no batch dimension.
  const bool isFixed = spec != nullptr && !spec->shape.empty() && spec->shape[0] != -1;
  const bool hasRows = scores.shape.size() > 1 && !isFixed;
  const std::size_t rows = hasRows ? static_cast<std::size_t>(scores.shape[0]) : 1;
  const std::size_t width = rows == 0 ? 0 : scores.count() / rows;
  count = std::min(count, width);
  NamedTensor classes{scores.name, std::nullopt, {static_cast<std::int64_t>(count)}};
  if (hasRows) classes.shape.insert(classes.shape.begin(), scores.shape[0]);
  countElements(classes, what);

  std::vector<double> values(width);
  std::vector<std::size_t> order(width);
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t i = 0; i < width; ++i) {
      const double score = scoreAt(scores, row * width + i);
      values[i] = std::isnan(score) ? -INFINITY : score;
    }
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + static_cast<std::ptrdiff_t>(count),
                      order.end(), [&](std::size_t a, std::size_t b) {
                        return values[a] != values[b] ? values[a] > values[b] : a < b;
                      });
    for (std::size_t rank = 0; rank < count; ++rank) {
      const std::size_t index = order[rank];
      std::string text = scoreText(scores, row * width + index) + ":" + std::to_string(index);
      if (spec != nullptr && index < spec->labels.size()) text += ":" + spec->labels[index];
      classes.strings.push_back(std::move(text));
    }
  }
  return classes;
}

}  // namespace pyplex::server
