#include "loader/link/relocation.h"

#include <cstring>
#include <map>

namespace pyplex::loader::detail {
namespace {

using Kind = RelocationKind;

Kind classify(std::uint32_t number) {
  for (const RelocationType& type : kArch.relocations) {
    if (type.number != number) continue;
    if (type.kind != Kind::Unsupported) return type.kind;
    throwFileError(concat("it has the unsupported relocation ", type.name));
  }
  throwFileError(concat("it has an unknown relocation, of type ", std::to_string(number)));
}

bool isTls(Kind kind) {
  return kind == Kind::TlsModule || kind == Kind::TlsOffset || kind == Kind::TlsStatic ||
         kind == Kind::TlsDescriptor;
}

std::string undefinedSymbol(const LoadedObject& object, std::size_t symbol) {
  return "undefined symbol: " + object.symbols().queryFor(symbol).describe();
}

// A library that was loaded since may define the function by now.
std::uintptr_t bindLazyCall(void* context) noexcept {
  auto& call = *static_cast<LazyCall*>(context);
  if (const std::uintptr_t known = call.target.load(std::memory_order_acquire)) return known;
  LoadedObject& caller = call.caller;
  const std::lock_guard lock(caller.links.loadLock);
  const Definition definition = lookUpReference(caller, call.symbol, lookupScope(caller));
  if (!definition) fatal(concat(caller.path, ": ", undefinedSymbol(caller, call.symbol)).c_str());
  const std::uintptr_t target = addressFor(caller, definition);
  call.target.store(target, std::memory_order_release);
  return target;
}

std::intptr_t staticOffsetOf(const Definition& definition) {
  const auto& [object, symbol] = definition;
  if (!object->host) return object->image.tls->makeStatic() + symbol->st_value;
  // glibc keeps the variable at that offset, even after the library that asked for it is closed.
  return StaticBlock::locate(object->path, object->symbols().string(symbol->st_name)).offset();
}

// The full symbol table is in no segment, so this maps the file again, if it is still the same.
Mapping mapWholeFile(const LoadedObject& object) {
  const auto file = base::FileDescriptor::openForReading(object.path.c_str());
  if (!file) return {};
  const struct stat status = regularFileStatus(file);
  if (std::pair(status.st_dev, status.st_ino) != object.fileIdentity) return {};
  return Mapping::ofFile(file);
}

}  // namespace

Relocator::Relocator(LoadedObject& object, const ObjectList& scope, bool lazy)
    : object_(object),
      scope_(scope),
      bias_(object.image.bias),
      lazy_(lazy && !object.image.dynamic.bindNow) {}

void Relocator::findWritableSegment(std::uint64_t address, std::size_t size) {
  for (const Elf64_Phdr& segment : object_.image.segments) {
    if (segment.p_type != PT_LOAD || !(codeWritable_ || (segment.p_flags & PF_W))) continue;
    writable_ = {segment.p_vaddr, segment.p_vaddr + segment.p_memsz};
    if (writable_.contains(address, size)) return;
  }
  throwDamaged("a relocation lies outside its writable segments");
}

inline void* Relocator::place(std::uint64_t address, std::size_t size) {
  if (!writable_.contains(address, size)) findWritableSegment(address, size);
  return reinterpret_cast<void*>(bias_ + address);
}

template <typename T>
void Relocator::store(std::uint64_t address, T value) {
  std::memcpy(place(address, sizeof value), &value, sizeof value);  // it may be misaligned
}

void Relocator::relocateData() {
  const DynamicTable& dynamic = object_.image.dynamic;
  codeWritable_ = dynamic.textRelocations;
  if (codeWritable_) object_.mapped->setCodeWritable(true);
  applyPacked();
  apply(dynamic.relocations);
  apply(dynamic.pltRelocations);
  resolved_ = {};
  definitions_ = {};
}

// RELR: an even entry is the address of a word to relocate. An odd one is a bitmap of which of the
// next 63 words are too.
void Relocator::applyPacked() {
  constexpr std::size_t kWord = sizeof(std::uintptr_t);
  const auto addBias = [this](std::uint64_t address) {
    std::uintptr_t value;
    std::memcpy(&value, place(address, kWord), kWord);
    store(address, value + bias_);
  };
  std::uint64_t next = 0;
  for (const std::uint64_t entry : object_.image.dynamic.packedRelocations) {
    if (entry % 2 == 0) {
      addBias(entry);
      next = entry + kWord;
      continue;
    }
    for (std::uint64_t bits = entry >> 1; bits != 0; bits &= bits - 1) {
      addBias(next + kWord * __builtin_ctzll(bits));
    }
    next += 63 * kWord;
  }
}

void Relocator::apply(std::span<const Elf64_Rela> relocations) {
  std::uint32_t type = 0;
  Kind kind = Kind::None;
  for (const Elf64_Rela& relocation : relocations) {
    if (ELF64_R_TYPE(relocation.r_info) != type) {
      type = ELF64_R_TYPE(relocation.r_info);
      kind = classify(type);
    }
    if (kind == Kind::Relative) {
      store<std::uintptr_t>(relocation.r_offset, bias_ + relocation.r_addend);
    } else if (kind == Kind::Indirect) {
      indirect_.push_back(&relocation);
    } else if (kind != Kind::None) {
      applySymbolic(relocation, kind);
    }
  }
}

// Cached, since a C++ library names the same symbol in many vtables, its GOT and its PLT.
Definition Relocator::resolve(std::size_t symbol) {
  if (symbol < resolved_.size() && resolved_[symbol] != 0) {
    return definitions_[resolved_[symbol] - 1];
  }
  definitions_.push_back(lookUpReference(object_, symbol, scope_));
  if (symbol >= resolved_.size()) resolved_.resize(symbol + 1);
  resolved_[symbol] = static_cast<std::uint32_t>(definitions_.size());
  return definitions_.back();
}

std::uintptr_t Relocator::addressOfUndefined(std::size_t symbol, Kind kind) {
  const Elf64_Sym& reference = object_.symbols().at(symbol);
  if (!isTls(kind)) {
    if (const auto address = findSanitizerSymbol(object_.symbols().string(reference.st_name))) {
      return address;
    }
  }
  if (ELF64_ST_BIND(reference.st_info) == STB_WEAK) return 0;
  if (!lazy_ || kind != Kind::PltEntry) throwFileError(undefinedSymbol(object_, symbol));
  std::unique_ptr<LazyCall> owned(new LazyCall{object_, symbol});
  LazyCall& call = *object_.lazyCalls.emplace_back(std::move(owned));
  return call.thunk.emplace(Thunk::Resolver{bindLazyCall}, &call).address();
}

void Relocator::applySymbolic(const Elf64_Rela& relocation, Kind kind) {
  const std::size_t symbol = ELF64_R_SYM(relocation.r_info);
  const Definition definition = resolve(symbol);
  const std::uintptr_t fallback = definition ? 0 : addressOfUndefined(symbol, kind);
  if (isTls(kind)) {
    applyTls(relocation, kind, definition);
  } else if (!definition) {
    storeAddress(relocation, kind, fallback);
  } else if (kind == Kind::Size || kind == Kind::Size32) {
    storeAddress(relocation, kind, definition.symbol->st_size);
  } else if (definition.type() == STT_TLS) {
    throwFileError(concat(object_.symbols().queryFor(symbol).name, " is thread-local in ",
                          definition.object->path, ", and is not used as such"));
  } else if (definition.type() == STT_GNU_IFUNC && !definition.object->host) {
    ifuncSymbols_.push_back({&relocation, kind, definition});
  } else {
    storeAddress(relocation, kind, addressFor(object_, definition));
  }
}

void Relocator::storeAddress(const Elf64_Rela& relocation, Kind kind, std::uintptr_t address) {
  const bool inGot = kind == Kind::GotEntry || kind == Kind::PltEntry;
  std::uintptr_t value = address + (!inGot || kArch.gotEntriesTakeAddend ? relocation.r_addend : 0);
  if (inGot || kind == Kind::Absolute || kind == Kind::Size) {
    return store(relocation.r_offset, value);
  }
  const bool relative = kind == Kind::PcRelative32;
  if (relative) value -= bias_ + relocation.r_offset;
  if (value + (relative ? std::uintptr_t{1} << 31 : 0) > UINT32_MAX) {
    throwFileError("a 32-bit relocation overflows; rebuild it with -fPIC");
  }
  store(relocation.r_offset, static_cast<std::uint32_t>(value));
}

void Relocator::applyTls(const Elf64_Rela& relocation, Kind kind, const Definition& definition) {
  const TlsModule* module = definition ? definition.object->image.tls.get() : nullptr;
  if (definition && !module) {
    throwFileError(concat("it expects a thread-local variable in ", definition.object->path,
                          ", which has none"));
  }
  const std::uintptr_t offset = (module ? definition.symbol->st_value : 0) + relocation.r_addend;
  const std::uintptr_t number = module ? module->number() : 0;
  if (module && definition.object == &object_ && kind != Kind::TlsModule) {
    (kind == Kind::TlsStatic ? ownTls_.initialExec : ownTls_.dynamic).insert(offset);
  }
  if (kind == Kind::TlsModule) {
    store(relocation.r_offset, number);
  } else if (kind == Kind::TlsOffset) {
    store(relocation.r_offset, offset);
  } else if (kind == Kind::TlsDescriptor) {
    store(relocation.r_offset, module ? pyplexTlsDescriptor : pyplexTlsDescriptorUndefined);
    store(relocation.r_offset + sizeof number, module ? offset << 32 | number : offset);
  } else if (module) {
    staticTls_.push_back({&relocation, kind, definition});
  }
}

void Relocator::relocateStaticTls() {
  std::map<std::uint64_t, std::intptr_t> separated;
  if (!ownTls_.initialExec.empty() && !ownTls_.dynamic.empty()) {
    const auto variables = findSeparableVariables(mapWholeFile(object_).bytes(), ownTls_);
    if (!variables.empty()) separated = object_.image.tls->makeStatic(variables);
  }
  for (const auto& [relocation, kind, definition] : staticTls_) {
    const bool isSeparated = definition.object == &object_ && !separated.empty();
    store<std::intptr_t>(relocation->r_offset,
                         isSeparated
                             ? separated.at(definition.symbol->st_value + relocation->r_addend)
                             : staticOffsetOf(definition) + relocation->r_addend);
  }
  if (std::exchange(codeWritable_, false)) object_.mapped->setCodeWritable(false);
  writable_ = {};
}

void Relocator::finish() {
  for (const auto& [relocation, kind, definition] : ifuncSymbols_) {
    storeAddress(*relocation, kind, addressFor(object_, definition));
  }
  for (const Elf64_Rela* relocation : indirect_) {
    store(relocation->r_offset, kArch.callIfuncResolver(bias_ + relocation->r_addend));
  }
  object_.mapped->protectRelro();
}

}  // namespace pyplex::loader::detail
