// What the targets for the server's protocols share.
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "server/http/status.h"
#include "server/inference/binding.h"
#include "server/json/reader.h"
#include "tests/fuzz/fuzz.h"

namespace pyplex::fuzz {

/// Runs `step`, and checks the answer to a RequestError from it.
template <typename Step>
void unlessRefused(Step step) {
  std::optional<server::Response> response;
  try {
    step();
  } catch (const server::RequestError& error) {
    response = server::errorResponse(server::describeFailure(error));
  }
  if (!response) return;
  require(response->status < server::Status::InternalError, "a bad request is the client's fault");
  server::JsonDocument(response->body, "an error").root().toMembers("an error");
}

inline bool isSame(const server::NamedTensor& a, const server::NamedTensor& b) {
  return a.name == b.name && a.datatype == b.datatype && a.shape == b.shape &&
         a.strings == b.strings && a.tensor.nbytes() == b.tensor.nbytes() &&
         (a.tensor.nbytes() == 0 ||
          std::memcmp(a.tensor.data(), b.tensor.data(), a.tensor.nbytes()) == 0);
}

/// Models with each kind of parameter, with and without a declared signature.
inline const std::vector<server::Binder>& someModels() {
  using Kind = Signature::Kind;
  constexpr Kind kUsual = Kind::PositionalOrKeyword;
  static const Signature kMixed{{{"x", Kind::PositionalOnly, "Tensor"},
                                 {"texts", kUsual, "list[str]", true},
                                 {"rows", kUsual, "list[Tensor]", true},
                                 {"blob", kUsual, "bytes", true},
                                 {"count", Kind::KeywordOnly, "int", true},
                                 {"scale", Kind::KeywordOnly, "float", true}}};
  static const std::vector<server::Binder> kModels{
      {kMixed, {}},
      {kMixed, {{"x", DType::Float32, {-1, 2}}, {"texts", std::nullopt, {-1, 1}, true}}},
      {{{{"dict", kUsual, "dict[str,Tensor]"}, {"y", kUsual, "", true}}}, {}, true},
      {{{{"prompt", kUsual, "str"}, {"args", Kind::VarPositional}, {"more", Kind::VarKeyword}}},
       {}}};
  return kModels;
}

inline void bindTo(const server::Binder& model, const server::Inputs& inputs) {
  unlessRefused([&] {
    const server::Call call = model.bind(inputs, [](std::size_t bytes) {
      if (bytes > std::size_t{1} << 20) throw server::RequestError("the budget is spent");
    });
    for (const auto& [name, value] : call.kwargs) {
      const auto isNamed = [&name = name](const auto& other) { return other.first == name; };
      require(std::count_if(call.kwargs.begin(), call.kwargs.end(), isNamed) == 1,
              "no keyword is passed twice");
    }
  });
}

inline void bindToSomeModels(const server::Inputs& inputs) {
  for (const server::Binder& model : someModels()) bindTo(model, inputs);
}

}  // namespace pyplex::fuzz
