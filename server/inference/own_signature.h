// The stricter rules for a model.py, a Hugging Face model and a Triton model, which describe
// themselves. Saved files keep the looser rules that their clients already rely on.
#pragma once

#include <pyplex/replicated_obj.h>

#include <string>
#include <vector>

#include "server/inference/binding.h"

namespace pyplex::server {

/// Any thread may use it.
class OwnSignature {
 public:
  explicit OwnSignature(const Signature& signature);

  /// Real text or a real image for each parameter that needs one. Empty if that is not known.
  const Kwargs& example() const noexcept { return example_; }
  /// Puts the example's text or image into each BYTES input that has only empty elements.
  void fillEmptyText(std::vector<NamedTensor>& inputs) const;

  /// Throws RequestError for an input that no parameter is named for.
  void checkNames(const std::vector<NamedTensor>& inputs) const;

  /// The result, in a form whose outputs' names do not depend on the lengths of its lists: a list
  /// of dicts becomes a dict of lists, at any depth, and a list of tensors becomes one tensor.
  /// Throws ConversionError for a list whose items differ in their form.
  Value withStableNames(const Value& result) const;

 private:
  std::vector<std::string> names_;
  bool takesAnyName_ = false;
  std::vector<TensorSpec> outputs_;
  Kwargs example_;
};

/// Repeats each list of one text to the length of the other lists. A reranker's call then has a
/// row for each (query, document) pair, so that it can be joined with others, or split.
void repeatSingleRows(Call& call, const Reserve& reserve);

}  // namespace pyplex::server
