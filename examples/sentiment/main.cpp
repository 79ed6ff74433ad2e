// Labels each text as POSITIVE or NEGATIVE, in two interpreters at once.
//
//   PYTHON examples/sentiment/package.py sentiment.pt
//   PYPLEX_PYTHON=PYTHON build/examples/sentiment sentiment.pt "What a film!" "I walked out."
//
// PYTHON is one with torch and transformers.

#include <pyplex/pyplex.h>

#include <cstdio>
#include <future>
#include <vector>

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::fputs("Usage: sentiment PACKAGE TEXT...\n", stderr);
    return 2;
  }
  const pyplex::InterpreterManager manager(2);
  const pyplex::ReplicatedObj model = manager.loadPackage(argv[1]).loadModel();

  const std::vector<const char*> texts(argv + 2, argv + argc);
  std::vector<std::future<pyplex::Value>> labels;
  labels.reserve(texts.size());
  for (const char* text : texts) labels.push_back(model.callAsync({pyplex::Value::list({text})}));
  for (std::size_t i = 0; i < texts.size(); ++i) {
    std::printf("%s\t%s\n", labels[i].get().toList().at(0).toString().c_str(), texts[i]);
  }
} catch (const pyplex::Error& error) {
  std::fprintf(stderr, "sentiment: %s\n", error.what());
  return 1;
}
