// Frozen: see README.md. Values, tensors, errors and the defaults of all options.
#include <pyplex/pyplex.h>

#include <complex>
#include <sstream>
#include <type_traits>

#include "check.h"

namespace {

using namespace pyplex;
using namespace std::chrono_literals;

template <typename... Types>
constexpr bool kAreErrors = (std::is_convertible_v<Types*, Error*> && ...);
template <typename... Types>
constexpr bool kCopy = ((std::is_copy_constructible_v<Types> &&
                         std::is_copy_assignable_v<Types>)&&...);
template <typename... Types>
constexpr bool kMove = ((std::is_nothrow_move_constructible_v<Types> &&
                         std::is_nothrow_move_assignable_v<Types>)&&...);

static_assert(std::is_convertible_v<Error*, std::runtime_error*>);
static_assert(kAreErrors<PythonError, InvalidArgument, StartError, PackageError, ConversionError,
                         SessionError, ShutdownError, DeadlineExceeded, QueueFull>);
static_assert(kCopy<Value, Tensor, Obj, Interpreter, Package, ReplicatedObj, InterpreterOptions,
                    CallOptions, ManagerStats, PythonError>);
static_assert(kMove<InterpreterManager, InterpreterSession, ResultStream, Value, Tensor>);
static_assert(std::is_same_v<Clock, std::chrono::steady_clock>);
static_assert(std::is_same_v<Args, std::vector<Value>>);
static_assert(std::is_same_v<Kwargs, std::vector<std::pair<std::string, Value>>>);
static_assert(std::is_same_v<Value::Items, std::vector<Value>>);
static_assert(std::is_same_v<Value::Entries, std::vector<std::pair<Value, Value>>>);
static_assert(std::is_same_v<Shape, std::vector<std::int64_t>>);
static_assert(std::is_same_v<Strides, std::vector<std::int64_t>>);
static_assert(std::is_same_v<EnvironmentVariables, std::map<std::string, std::string>>);
static_assert(LogLevel::Debug < LogLevel::Info && LogLevel::Info < LogLevel::Warning &&
              LogLevel::Warning < LogLevel::Error);
static_assert(int(DeviceType::CPU) == 1 && int(DeviceType::CUDA) == 2 &&
              int(DeviceType::CUDAHost) == 3 && int(DeviceType::ROCm) == 10);
static_assert(dtypeOf<bool>() == DType::Bool && dtypeOf<std::int8_t>() == DType::Int8 &&
              dtypeOf<std::uint16_t>() == DType::UInt16 && dtypeOf<int>() == DType::Int32 &&
              dtypeOf<long long>() == DType::Int64 && dtypeOf<const float>() == DType::Float32 &&
              dtypeOf<double>() == DType::Float64 &&
              dtypeOf<std::complex<float>>() == DType::Complex64 &&
              dtypeOf<std::complex<double>>() == DType::Complex128);

void useDefaults() {
  const InterpreterOptions pool;
  CHECK(pool.interpreters == 1 && pool.python.empty() && pool.computeThreads == 0);
  CHECK(pool.environment.empty() && !pool.environmentFor && pool.pythonPath.empty());
  CHECK(pool.imports.empty() && pool.operatorLibraries.empty() && pool.sharedLibraries.empty());
  CHECK(pool.cpuSets.empty() && !pool.runOnMainThread && !pool.installSignalHandlers);
  CHECK(pool.sessionsPerInterpreter == 1 && pool.maxQueuedCalls == 1024);
  CHECK(pool.gracePeriod == 1s && pool.shutdownTimeout == 10s);
  CHECK(!pool.logger && pool.logLevel == LogLevel::Warning && pool.privateHeap);

  const CallOptions call;
  CHECK(!call.deadline && !call.recordGradients);
  CHECK(CallOptions::withTimeout(1h).deadline > Clock::now());

  const Placement placement;
  CHECK(placement.device.empty() && !placement.dtype && !placement.shareBuffers);
  CHECK(!placement.moveInputsAndOutputs && gpuFailure().empty());
  const CrashReporterOptions reporter;
  CHECK(reporter.fd == 2 && reporter.timeout == 10s);
  CHECK(usableCores() >= 1 && !version().empty());
}

/// Users write these in braces, so the order of their fields is promised too.
void useAggregates() {
  const CallOptions call{Clock::now(), true};
  CHECK(call.deadline && call.recordGradients);
  const Placement placement{"cuda:0", DType::Float16, true};
  CHECK(placement.device == "cuda:0" && placement.dtype == DType::Float16);
  CHECK(placement.shareBuffers);
  const Device device{DeviceType::CUDA, 1};
  CHECK(device.type == DeviceType::CUDA && device.index == 1 && device != Device());
  const LogRecord record{LogLevel::Error, 3, "logger", "message"};
  CHECK(record.level == LogLevel::Error && record.interpreter == 3);
  CHECK(record.logger == "logger" && record.message == "message");
}

void useDTypes() {
  const struct {
    DType dtype;
    const char* name;
    std::size_t size;
  } rows[] = {{DType::Bool, "bool", 1},
              {DType::Int8, "int8", 1},
              {DType::Int16, "int16", 2},
              {DType::Int32, "int32", 4},
              {DType::Int64, "int64", 8},
              {DType::UInt8, "uint8", 1},
              {DType::UInt16, "uint16", 2},
              {DType::UInt32, "uint32", 4},
              {DType::UInt64, "uint64", 8},
              {DType::Float16, "float16", 2},
              {DType::BFloat16, "bfloat16", 2},
              {DType::Float32, "float32", 4},
              {DType::Float64, "float64", 8},
              {DType::Complex32, "complex32", 4},
              {DType::Complex64, "complex64", 8},
              {DType::Complex128, "complex128", 16},
              {DType::Float8E3M4, "float8_e3m4", 1},
              {DType::Float8E4M3, "float8_e4m3", 1},
              {DType::Float8E4M3B11FNUZ, "float8_e4m3b11fnuz", 1},
              {DType::Float8E4M3FN, "float8_e4m3fn", 1},
              {DType::Float8E4M3FNUZ, "float8_e4m3fnuz", 1},
              {DType::Float8E5M2, "float8_e5m2", 1},
              {DType::Float8E5M2FNUZ, "float8_e5m2fnuz", 1},
              {DType::Float8E8M0FNU, "float8_e8m0fnu", 1}};
  for (const auto& row : rows) {
    CHECK(dtypeName(row.dtype) == row.name && dtypeSize(row.dtype) == row.size);
  }
}

void useTensors() {
  CHECK(Tensor().shape() == Shape{0} && Tensor().dtype() == DType::Float32);
  CHECK(Tensor::empty({2}).dtype() == DType::Float32 && Tensor::zeros({2}).data<float>()[1] == 0);
  CHECK(Tensor::empty({2}, DType::Int8).nbytes() == 2);
  CHECK(Tensor::zeros({2}, DType::Int64).toVector<std::int64_t>() == Shape{0, 0});
  CHECK(Tensor::fromVector(std::vector<double>{1, 2, 3}).shape() == Shape{3});

  const Tensor matrix = Tensor::fromVector<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  CHECK(matrix.dim() == 2 && matrix.numel() == 6 && matrix.nbytes() == 24);
  CHECK(matrix.strides() == Strides{3, 1} && matrix.isContiguous());
  CHECK(matrix.device() == Device{DeviceType::CPU, 0});
  CHECK(matrix.contiguous().data() == matrix.data() && matrix.clone().data() != matrix.data());
  CHECK_THROWS(ConversionError, matrix.data<double>());
  CHECK_THROWS(InvalidArgument, Tensor::fromVector<float>({1}, {2}));

  const auto owner = std::make_shared<std::vector<float>>(matrix.toVector<float>());
  CHECK(Tensor::wrap(owner->data(), {6}, DType::Float32, owner).data() == owner->data());
  const Tensor turned = Tensor::wrap(owner->data(), {3, 2}, DType::Float32, owner, {1, 3}, {});
  CHECK(!turned.isContiguous() && owner.use_count() == 2);
  CHECK(turned.toVector<float>() == std::vector<float>{1, 4, 2, 5, 3, 6});

  const float constant[] = {1, 2, 3};
  CHECK(Tensor::copyOf(constant, {3}, DType::Float32).data<float>()[1] == 2);
  CHECK(Tensor::copyOf(constant, {2}, DType::Float32, {2}).toVector<float>()[1] == 3);

  DLManagedTensor* const managed = matrix.toDLPack();
  CHECK(Tensor::fromDLPack(managed).data() == matrix.data());
}

void useScalars() {
  CHECK(Value().isNone() && Value(nullptr).kind() == Value::Kind::None);
  CHECK(Value(true).isBool() && Value(true).kind() == Value::Kind::Bool && Value(true).toBool());
  CHECK(Value(7).isInt() && Value(7U).kind() == Value::Kind::Int && Value(-7L).toInt() == -7);
  CHECK(Value(0.5).isFloat() && Value(0.5F).kind() == Value::Kind::Float);
  CHECK(Value(0.5).toFloat() == 0.5 && Value(2).toFloat() == 2);
  CHECK_THROWS(ConversionError, Value(0.5).toInt());
  CHECK_THROWS(ConversionError, (void)Value(UINT64_MAX));

  const Value text = "text";
  CHECK(text.isString() && text.kind() == Value::Kind::String && text.toString() == "text");
  CHECK(text == std::string("text") && text == std::string_view("text"));
  const Value bytes = Value::bytes("text");
  CHECK(bytes.isBytes() && bytes.kind() == Value::Kind::Bytes && bytes.toBytes() == "text");
  CHECK(bytes != text);
  const Value tensor = Tensor::zeros({2});
  CHECK(tensor.isTensor() && tensor.kind() == Value::Kind::Tensor);
  CHECK(tensor.toTensor().numel() == 2 && tensor == Tensor::zeros({2}));
}

void useContainers() {
  const Value list = Value::list({1, "two"});
  CHECK(list.isList() && list.kind() == Value::Kind::List && kindName(list.kind()) == "list");
  CHECK(list.size() == 2 && list[0] == 1 && list.toList().back() == "two");
  CHECK_THROWS(ConversionError, list[2]);
  std::int64_t sum = 0;
  for (const Value& item : Value::tuple({1, 2}).toList()) sum += item.toInt();
  CHECK(sum == 3);

  const Value point = Value::namedTuple({{"x", 1}, {"y", 2}});
  CHECK(point.isTuple() && point.kind() == Value::Kind::Tuple && point["y"] == point[1]);
  CHECK(point.fieldNames() == std::vector<std::string>{"x", "y"});

  const Value dict = Value::dict({{"key", list}, {3, nullptr}});
  CHECK(dict.isDict() && dict.kind() == Value::Kind::Dict && dict.toDict()[1].first == 3);
  CHECK(dict.contains("key") && dict["key"] == list && !dict.contains("other"));
  CHECK_THROWS(ConversionError, dict["other"]);
  std::ostringstream printed;
  printed << dict;
  CHECK(printed.str() == "{'key': [1, 'two'], 3: None}");
}

}  // namespace

void useData() {
  useDefaults();
  useAggregates();
  useDTypes();
  useTensors();
  useScalars();
  useContainers();
}
