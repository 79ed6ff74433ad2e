#include "loader/elf/dynamic_table.h"

#include "loader/support/errors.h"

namespace pyplex::loader::detail {
namespace {

// The headers of glibc 2.28 lack these.
constexpr std::int64_t kRelrSize = 35;
constexpr std::int64_t kRelr = 36;
constexpr std::int64_t kAndroidRela = 0x60000011;

constexpr std::size_t kMaxVersion = 0x7fff;

class Parser {
 public:
  Parser(const ImageView& image, std::uintptr_t appliedBias) : image_(image), bias_(appliedBias) {
    const Elf64_Phdr* segment = findSegment(image.segments(), PT_DYNAMIC);
    if (!segment || segment->p_filesz == 0) throwFileError("it is not dynamically linked");
    entries_ = image.table<Elf64_Dyn>(segment->p_vaddr, segment->p_filesz, "dynamic table");
    std::size_t count = 0;
    while (count < entries_.size() && entries_[count].d_tag != DT_NULL) ++count;
    entries_ = entries_.first(count);
  }

  DynamicTable parse() && {
    result_.entries = entries_;
    readSymbols();
    readGnuHash();
    readSysvHash();
    readDefinedVersions();
    readNeededVersions();
    readNames();
    readRelocations();
    readFlags();
    result_.init = address(DT_INIT);
    result_.fini = address(DT_FINI);
    result_.initArray = table<std::uintptr_t>(DT_INIT_ARRAY, DT_INIT_ARRAYSZ, "constructor table");
    result_.finiArray = table<std::uintptr_t>(DT_FINI_ARRAY, DT_FINI_ARRAYSZ, "destructor table");
    return std::move(result_);
  }

 private:
  const Elf64_Dyn* find(std::int64_t tag) const {
    for (const Elf64_Dyn& entry : entries_) {
      if (entry.d_tag == tag) return &entry;
    }
    return nullptr;
  }

  std::uint64_t value(std::int64_t tag, std::uint64_t otherwise = 0) const {
    const Elf64_Dyn* entry = find(tag);
    return entry ? entry->d_un.d_val : otherwise;
  }

  std::uint64_t address(std::int64_t tag) const {
    const std::uint64_t stored = value(tag);
    return stored >= bias_ ? stored - bias_ : stored;
  }

  const char* string(std::int64_t tag) const {
    return find(tag) ? result_.symbols.string(value(tag)) : nullptr;
  }

  template <typename T>
  std::span<const T> table(std::int64_t addressTag, std::int64_t sizeTag, const char* what) const {
    if (!find(addressTag)) return {};
    return image_.table<T>(address(addressTag), value(sizeTag), what);
  }

  void readSymbols() {
    SymbolTable& symbols = result_.symbols;
    symbols.strings = table<char>(DT_STRTAB, DT_STRSZ, "string table");
    if (symbols.strings.empty() || symbols.strings.back() != '\0') {
      // Tools that edit libraries may leave padding after the last string.
      const std::string_view text(symbols.strings.data(), symbols.strings.size());
      symbols.strings = symbols.strings.first(text.rfind('\0') + 1);
    }
    if (value(DT_SYMENT, sizeof(Elf64_Sym)) != sizeof(Elf64_Sym)) {
      throwDamaged("its symbols have a bad size");
    }
    if (find(DT_SYMTAB))
      symbols.symbols = image_.rest<Elf64_Sym>(address(DT_SYMTAB), "symbol table");
    if (find(DT_VERSYM)) {
      symbols.versionIndexes = image_.rest<std::uint16_t>(address(DT_VERSYM), "version table");
    }
  }

  void readGnuHash() {
    if (!find(DT_GNU_HASH)) return;
    struct Header {
      std::uint32_t buckets, firstSymbol, bloomWords, bloomShift;
    };
    const char* what = "GNU hash table";
    const auto& header = image_.at<Header>(address(DT_GNU_HASH), what);
    if (header.buckets == 0) return;
    if (header.bloomWords == 0 || (header.bloomWords & (header.bloomWords - 1)) ||
        header.bloomShift >= 32) {
      throwDamaged("its GNU hash table has a bad filter");
    }
    GnuHashTable& hash = result_.symbols.gnu;
    hash.firstSymbol = header.firstSymbol;
    hash.bloomShift = header.bloomShift;
    const std::uint64_t bloom = address(DT_GNU_HASH) + sizeof header;
    hash.bloom = image_.table<std::uint64_t>(bloom, std::uint64_t{header.bloomWords} * 8, what);
    const auto words = image_.rest<std::uint32_t>(bloom + hash.bloom.size_bytes(), what);
    if (words.size() < header.buckets) throwDamaged("its GNU hash table is cut short");
    hash.buckets = words.first(header.buckets);
    hash.chain = words.subspan(header.buckets);
  }

  void readSysvHash() {
    if (!find(DT_HASH) || find(DT_GNU_HASH)) return;
    const auto words = image_.rest<std::uint32_t>(address(DT_HASH), "hash table");
    if (words.size() < 2 || words.size() - 2 < std::uint64_t{words[0]} + words[1]) {
      throwDamaged("its hash table is cut short");
    }
    result_.symbols.sysv = {words.subspan(2, words[0]),
                            words.subspan(std::size_t{2} + words[0], words[1])};
  }

  // Visits a list whose entries give the distance to the next. All lists together may not have more
  // entries than there are version numbers, which bounds the time that a damaged file can take.
  template <typename Entry, typename Visitor>
  void walk(std::uint64_t position, std::uint32_t Entry::*next, Visitor visit) {
    while (true) {
      if (++versionEntries_ > 2 * kMaxVersion) throwDamaged("it has too many symbol versions");
      const Entry& entry = image_.at<Entry>(position, "version list");
      visit(entry, position);
      if (entry.*next == 0) return;
      position += entry.*next;
    }
  }

  void addVersion(std::size_t index, const Version& version) {
    index &= kMaxVersion;
    std::vector<Version>& versions = result_.symbols.versions;
    if (index >= versions.size()) versions.resize(index + 1);
    versions[index] = version;
  }

  void readDefinedVersions() {
    if (!find(DT_VERDEF)) return;
    walk(address(DT_VERDEF), &Elf64_Verdef::vd_next, [&](const auto& entry, std::uint64_t at) {
      if (entry.vd_flags & VER_FLG_BASE) return;  // names the file, and is not a version
      const auto& name = image_.at<Elf64_Verdaux>(at + entry.vd_aux, "version list");
      addVersion(entry.vd_ndx, {result_.symbols.string(name.vda_name)});
    });
  }

  void readNeededVersions() {
    if (!find(DT_VERNEED)) return;
    const SymbolTable& symbols = result_.symbols;
    walk(address(DT_VERNEED), &Elf64_Verneed::vn_next, [&](const auto& file, std::uint64_t at) {
      walk(at + file.vn_aux, &Elf64_Vernaux::vna_next, [&](const auto& entry, std::uint64_t) {
        addVersion(entry.vna_other, {symbols.string(entry.vna_name), symbols.string(file.vn_file),
                                     (entry.vna_flags & VER_FLG_WEAK) != 0});
      });
    });
  }

  void readNames() {
    result_.soname = string(DT_SONAME);
    result_.runpath = string(DT_RUNPATH);
    if (!result_.runpath) result_.rpath = string(DT_RPATH);
    for (const Elf64_Dyn& entry : entries_) {
      const auto name = [&] { return result_.symbols.string(entry.d_un.d_val); };
      if (entry.d_tag == DT_NEEDED) {
        result_.needed.push_back(name());
      } else if (entry.d_tag == DT_FILTER || entry.d_tag == DT_AUXILIARY) {
        result_.filtees.push_back({name(), entry.d_tag == DT_AUXILIARY});
      }
    }
  }

  void readRelocations() {
    if (value(DT_RELSZ) != 0 || find(kAndroidRela) || value(DT_PLTREL, DT_RELA) != DT_RELA ||
        value(DT_RELAENT, sizeof(Elf64_Rela)) != sizeof(Elf64_Rela)) {
      throwFileError("its relocations are in a format other than RELA and RELR");
    }
    result_.packedRelocations = table<std::uint64_t>(kRelr, kRelrSize, "packed relocation table");
    auto& plt = result_.pltRelocations;
    auto& others = result_.relocations;
    plt = table<Elf64_Rela>(DT_JMPREL, DT_PLTRELSZ, "PLT relocation table");
    others = table<Elf64_Rela>(DT_RELA, DT_RELASZ, "relocation table");
    // Some linkers count the PLT's relocations in both tables.
    if (plt.size() <= others.size() && others.last(plt.size()).data() == plt.data()) {
      others = others.first(others.size() - plt.size());
    }
  }

  void readFlags() {
    const std::uint64_t flags = value(DT_FLAGS);
    const std::uint64_t more = value(DT_FLAGS_1);
    result_.bindNow = find(DT_BIND_NOW) || (flags & DF_BIND_NOW) || (more & DF_1_NOW);
    result_.symbolic = find(DT_SYMBOLIC) || (flags & DF_SYMBOLIC);
    result_.textRelocations = find(DT_TEXTREL) || (flags & DF_TEXTREL);
    result_.noDelete = more & DF_1_NODELETE;
    result_.noOpen = more & DF_1_NOOPEN;
    result_.noDefaultFolders = more & DF_1_NODEFLIB;
    result_.isProgram = more & DF_1_PIE;
  }

  const ImageView& image_;
  std::uintptr_t bias_;
  std::span<const Elf64_Dyn> entries_;
  std::size_t versionEntries_ = 0;
  DynamicTable result_;
};

}  // namespace

DynamicTable parseDynamicTable(const ImageView& image, std::uintptr_t appliedBias) {
  return Parser(image, appliedBias).parse();
}

bool takesBias(std::int64_t tag) {
  return tag == DT_HASH || tag == DT_GNU_HASH || tag == DT_STRTAB || tag == DT_SYMTAB ||
         tag == DT_VERSYM || tag == DT_PLTGOT || tag == DT_RELA || tag == DT_JMPREL || tag == kRelr;
}

}  // namespace pyplex::loader::detail
