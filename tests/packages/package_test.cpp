// Loading and running each kind of model file.
#include <atomic>
#include <filesystem>
#include <mutex>

#include "tests/packages/serving.h"

namespace pyplex::testing {
namespace {

Package open(const std::string& name) { return torchManager().loadPackage(modelPath(name)); }

class EachModel : public ::testing::TestWithParam<const char*> {};

TEST_P(EachModel, GivesStockResultsInEveryInterpreter) {
  EXPECT_TRUE(matchesStock(loadModel(GetParam()), modelPath(GetParam())));
}

INSTANTIATE_TEST_SUITE_P(Package, EachModel,
                         ::testing::Values("mlp.pt", "fx.pt", "hybrid.pt", "postponed.pt",
                                           "unlisted_numpy.pt", "lazy.pt", "only_pickle.pt",
                                           "scripted.pt", "traced.pt", "frozen.pt",
                                           "exported.pt2"));

TEST(Package, RunsInEveryForm) {
  for (const char* name : {"deflated.pt", "unaligned.pt", "rootless.pt", "wrapped.pt",
                           "no_checksums.pt", "unzipped"}) {
    EXPECT_TRUE(matchesStock(loadModel(name), modelPath("mlp.pt"))) << name;
  }
  // Stock torch cannot load TorchScript from a folder.
  EXPECT_TRUE(matchesStock(loadModel("hybrid_unzipped"), modelPath("hybrid.pt")));

  const std::string path = modelPath("exported.pt2");
  const Package package =
      torchManager().loadPackageFromBytes(compressed(readFile(path)), "caf\xe9");
  EXPECT_EQ(package.name(), "caf\xe9");
  EXPECT_EQ(package.kind(), PackageKind::ExportedProgram);
  EXPECT_TRUE(matchesStock(package.loadModel(), path));
}

TEST(Package, OutlivesChangesToItsFileOrFolder) {
  namespace fs = std::filesystem;
  const fs::path copy = modelPath("scribbled");
  for (const char* name : {"mlp.pt", "unzipped"}) {
    fs::remove_all(copy);
    fs::copy(modelPath(name), copy, fs::copy_options::recursive);
    std::vector<fs::path> files{copy};
    if (fs::is_directory(copy)) files.assign(fs::recursive_directory_iterator(copy), {});
    std::erase_if(files, [](const fs::path& path) { return fs::is_directory(path); });
    const Package package = torchManager().loadPackage(copy);
    const ReplicatedObj model = package.loadModel();
    const auto expectUnchanged = [&] {
      EXPECT_TRUE(matchesStock(model, modelPath("mlp.pt"))) << name;
      EXPECT_TRUE(matchesStock(package.loadModel(), modelPath("mlp.pt"))) << name;
    };
    for (const fs::path& file : files) writeFile(file, std::string(fs::file_size(file), '?'));
    expectUnchanged();
    for (const fs::path& file : files) fs::resize_file(file, 0);
    expectUnchanged();
    fs::remove_all(copy);
    expectUnchanged();
  }
}

TEST(Package, ReadsResources) {
  const Package package = open("assorted.pt");
  EXPECT_EQ(package.loadText("config", "labels.txt"), "chat\nchien\n猫\n");
  EXPECT_EQ(package.loadBinary("config", "blob"), std::string("\x80\x00\xff", 3));
  EXPECT_EQ(open("no_pickle.pt").loadText("config", "note.txt"), "");
  EXPECT_TRUE(failsSaying([&] { package.loadText("config", "absent"); },
                          {"assorted.pt", "no resource config/absent"}));
}

TEST(Package, KeepsEachKindOfTensor) {
  const auto session = open("assorted.pt").loadPickle("deep.inside", "tensors").acquireSession();
  const auto holds = [&](const std::string& condition) {
    return evaluate(session, session.self(), condition).toBool();
  };
  EXPECT_TRUE(holds("x['view'].tolist() == [[2, 5], [3, 6], [4, 7]]"));
  EXPECT_TRUE(holds("x['view'].data_ptr() == x['base'].data_ptr() + 8"));
  EXPECT_TRUE(holds("x['base'].data_ptr() % 64 == 0"));
  EXPECT_TRUE(holds("x['empty'].shape == (0, 3)"));
  EXPECT_TRUE(holds("x['bfloat16'].tolist() == [1.5, -2]"));
  EXPECT_TRUE(holds("x['bool'].tolist() == [True, False, True]"));
  EXPECT_TRUE(holds("x['sparse'].to_dense().diag().tolist() == [1, 1, 1]"));
  EXPECT_TRUE(holds("x['quantised'].dequantize().tolist() == [0.5, 1]"));
}

TEST(Package, LoadsThousandsOfTensors) {
  const auto session = loadModel("many.pt").acquireSession();
  EXPECT_TRUE(evaluate(session, session.self(), "list(map(int, x)) == list(range(2000))").toBool());
}

TEST(Package, ASessionHasTheImporter) {
  const auto session = open("assorted.pt").acquireSession();
  const Obj importerClass = session.global("torch.package", "PackageImporter");
  EXPECT_TRUE(
      session.global("builtins", "isinstance")({session.self(), importerClass}).toValue().toBool());
  EXPECT_EQ(evaluate(session, session.self(), "x.load_text('config', 'labels.txt')[:4]"), "chat");
  EXPECT_EQ(evaluate(session, session.self(), "int(x.load_pickle('numbers', '2.pkl')[0].sum())"),
            2000);
  EXPECT_EQ(evaluate(session, session.self(), "x.file_structure().has_file('config/blob')"), true);
}

TEST(Package, SetUpRunsOnEachReplicaAndMayReplaceIt) {
  std::atomic<int> runs = 0;
  const ReplicatedObj model =
      open("mlp.pt").loadModel([&](InterpreterSession& session, Obj& replica) {
        ++runs;
        replica = session.eval("lambda model: lambda x: type(model).__name__")({replica});
      });
  EXPECT_EQ(runs, 1);
  EXPECT_EQ(callEverywhere(model), (std::vector<Value>{"Mlp", "Mlp"}));
  EXPECT_EQ(runs, 2);
}

TEST(Package, RacingLoadsKeepTheirOwnTensors) {
  const auto session = open("assorted.pt").acquireSession();
  session.exec(R"(
def race(importer):
    import concurrent.futures, sys

    def is_right(number):
        first, second = importer.load_pickle("numbers", f"{number % 4}.pkl")
        first += 10
        return first is second and int(second.sum()) == 1000 * (number % 4 + 10)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with concurrent.futures.ThreadPoolExecutor(8) as threads:
            return sum(threads.map(is_right, range(400)))
    finally:
        sys.setswitchinterval(interval)
)");
  EXPECT_EQ(session.eval("race")({session.self()}).toValue(), 400);
}

TEST(Package, ErrorsNameTheFileAndTheCause) {
  const std::pair<const char*, const char*> files[] = {
      {"flipped.pt", "checksum"},
      {"needy.pt", "the module 'not_installed_anywhere', which is not installed"},
      {"no_source.pt", "neither holds it nor lists it as extern"},
      {"no_storage.pt", "holds no '.data/0.storage'"},
      {"emptied_weight", ".storage' has 0 of its"},
      {"short_script_weight", "'data/0' has 4 of its"},
      {"short_pickle.pt", "EOFError"},
      {"future_version.pt", "version 9999"},
      {"no_pickle.pt", "holds no pickle"},
      {"assorted.pt", "Choose one of: 'deep.inside/tensors', 'noisy/noisy.pkl'"}};
  for (const auto& file : files) {
    EXPECT_TRUE(failsSaying([&] { loadModel(file.first); }, {modelPath(file.first), file.second}));
  }
  EXPECT_TRUE(failsSaying([] { open("mlp.pt").loadPickle("model", "other.pkl"); },
                          {"mlp.pt", "no pickle model/other.pkl", "model/model.pkl"}));
  EXPECT_TRUE(failsSaying([] { open("scripted.pt").loadPickle("model", "model.pkl"); },
                          {"scripted.pt is a TorchScript file", "loadModel"}));
  EXPECT_TRUE(failsSaying([] { open("exported.pt2").acquireSession(); },
                          {"exported.pt2 is a .pt2 export"}));
}

/// The files that hold TorchScript fail with advice, and the other kinds work.
void expectNoTorchScript(const InterpreterManager& manager) {
  const auto load = [&](const char* name) {
    return manager.loadPackage(modelPath(name)).loadModel();
  };
  for (const char* name : {"scripted.pt", "hybrid.pt"}) {
    EXPECT_TRUE(failsSaying([&] { load(name); }, {modelPath(name) + " holds TorchScript",
                                                  "cannot load", "torch.export"}));
  }
  const ReplicatedObj model = load("mlp.pt");
  EXPECT_TRUE(matchesStock(model, modelPath("mlp.pt"), manager));
  const InterpreterSession session = model.acquireSession();
  EXPECT_TRUE(matchesStock(manager.createMovable(session.self()), modelPath("mlp.pt"), manager));
}

TEST(Package, TorchScriptRunsWhileTorchHasAnyLoader) {
  const InterpreterManager manager(optionsFor(1));
  manager.acquire().exec("import sys, torch; del torch._C._import_ir_module_from_package");
  for (const char* name : {"scripted.pt", "traced.pt"}) {
    const std::string path = modelPath(name);
    EXPECT_TRUE(matchesStock(manager.loadPackage(path).loadModel(), path, manager));
  }
  // As a torch from which TorchScript has been removed.
  manager.acquire().exec(R"(
sys.modules.update({name: None for name in sys.modules if name.startswith("torch.jit")})
del torch.jit.ScriptModule
)");
  expectNoTorchScript(manager);
}

TEST(Package, SaysWhenTorchScriptIsTurnedOff) {
  InterpreterOptions options = optionsFor(1);
  options.environment["PYTORCH_JIT"] = "0";
  expectNoTorchScript(InterpreterManager(options));
}

TEST(Package, AFailedLoadCanBeTriedAgain) {
  InterpreterManager manager(1);
  const Package package = manager.loadPackage(modelPath("needy.pt"));
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_TRUE(failsSaying([&] { package.loadModel(); }, {"not_installed_anywhere"}));
  }
  manager.registerModuleSource("not_installed_anywhere", "ANSWER = 42");
  EXPECT_EQ(package.loadModel()(), 42);
}

TEST(Package, LoadingIsSilentButTheModelsOwnWarningsShow) {
  std::mutex mutex;
  std::vector<std::string> messages;
  InterpreterOptions options;
  options.logger = [&](const LogRecord& record) {
    const std::lock_guard lock(mutex);
    messages.push_back(record.message);
  };
  // A fresh interpreter, because torch gives some of its warnings only once.
  const InterpreterManager manager(options);

  ::testing::internal::CaptureStdout();
  ::testing::internal::CaptureStderr();
  for (const char* name : {"mlp.pt", "fx.pt", "hybrid.pt", "scripted.pt", "exported.pt2"}) {
    EXPECT_NO_THROW(manager.loadPackage(modelPath(name)).loadModel()) << name;
  }
  manager.acquire().exec("import sys; sys.stdout.flush(); sys.stderr.flush()");
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(::testing::internal::GetCapturedStdout(), "");
  EXPECT_EQ(messages, std::vector<std::string>{});

  manager.loadPackage(modelPath("assorted.pt")).loadPickle("noisy", "noisy.pkl");
  ASSERT_EQ(messages.size(), 1u);
  EXPECT_NE(messages[0].find("this model is out of date"), std::string::npos) << messages[0];
}

}  // namespace
}  // namespace pyplex::testing
