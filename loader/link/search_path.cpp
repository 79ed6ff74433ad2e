#include "loader/link/search_path.h"

#include <gnu/lib-names.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <climits>
#include <cstdlib>

#include "loader/arch/arch.h"
#include "loader/link/host_library.h"
#include "loader/link/ld_cache.h"
#include "loader/support/errors.h"

namespace pyplex::loader::detail {
namespace {

void addOnce(Folders& folders, std::string folder) {
  if (std::find(folders.begin(), folders.end(), folder) == folders.end()) {
    folders.push_back(std::move(folder));
  }
}

// Absolute, so that a later change of the working directory does not move $ORIGIN.
std::string folderOf(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  std::string folder = slash == path.npos ? "." : path.substr(0, std::max<std::size_t>(slash, 1));
  char current[PATH_MAX];
  if (folder.front() == '/' || !getcwd(current, sizeof current)) return folder;
  return concat(current, "/", folder);
}

// Distributions differ in where libraries live, so we go by the folder that glibc is in.
std::string glibcFolder() { return folderOf(HostLibrary::open(LIBC_SO).path); }

Folders defaultFolders() {
  Folders folders = {glibcFolder()};
  for (const std::string& name : {concat("lib/", kArch.triplet), concat("lib64"), concat("lib")}) {
    addOnce(folders, "/" + name);
    addOnce(folders, "/usr/" + name);
  }
  return folders;
}

// Removes NAME or {NAME} from the front of `text`, if it is there.
bool consumeToken(std::string_view& text, std::string_view name) {
  const bool braced = text.starts_with('{');
  const std::string_view inner = text.substr(braced);
  if (!inner.starts_with(name)) return false;
  const unsigned char next = inner.size() > name.size() ? inner[name.size()] : '/';
  if (braced ? next != '}' : std::isalnum(next) || next == '_') return false;
  text = inner.substr(name.size() + braced);
  return true;
}

}  // namespace

SearchRules::SearchRules(const std::string& path, const DynamicTable& dynamic,
                         const SearchRules& parent)
    : origin(folderOf(path)),
      rpath(parseList(dynamic.rpath)),
      runpath(parseList(dynamic.runpath)),
      hasRunpath(dynamic.runpath != nullptr),
      useDefaultFolders(!dynamic.noDefaultFolders) {
  for (const std::string& folder : parent.rpath) addOnce(rpath, folder);
}

SearchRules SearchRules::ofProgram(const std::string& path) try {
  // A program's $ORIGIN follows symbolic links, which a venv's Python is. A library's does not.
  char realPath[PATH_MAX];
  if (!realpath(path.c_str(), realPath)) throwSystemError("cannot open it");
  const auto descriptor = base::FileDescriptor::openForReading(realPath);
  if (!descriptor) throwSystemError("cannot open it");
  const Mapping file = Mapping::ofFile(descriptor);
  const Segments segments = parseSegmentsOfFile(file.bytes(), kArch.machine);
  return {realPath, parseDynamicTable(ImageView::ofFile(file.bytes(), segments)), {}};
} catch (const FileError& error) {
  throw cannotLoad(path, "", error.what());
}

std::string SearchRules::expand(std::string_view text) const {
  std::string result;
  for (std::size_t dollar; (dollar = text.find('$')) != text.npos;) {
    result += text.substr(0, dollar);
    text.remove_prefix(dollar + 1);
    if (consumeToken(text, "ORIGIN")) {
      result += origin;
    } else if (consumeToken(text, "LIB")) {
      const std::string folder = glibcFolder();
      result += folder.substr(std::min(folder.rfind("/lib"), folder.size() - 1) + 1);
    } else if (getauxval(AT_PLATFORM) && consumeToken(text, "PLATFORM")) {
      result += reinterpret_cast<const char*>(getauxval(AT_PLATFORM));
    } else {
      result += '$';
    }
  }
  return result.append(text);
}

Folders SearchRules::parseList(const char* list, const char* separators) const {
  Folders folders;
  if (!list || !*list) return folders;
  for (std::string_view rest = list;;) {
    const std::size_t end = rest.find_first_of(separators);
    std::string folder = expand(rest.substr(0, end));
    while (folder.size() > 1 && folder.back() == '/') folder.pop_back();
    addOnce(folders, folder.empty() ? "." : std::move(folder));
    if (end == rest.npos) return folders;
    rest.remove_prefix(end + 1);
  }
}

bool searchLibrary(const std::string& soname, const SearchRules& rules, const Folders& libraryPath,
                   const std::function<bool(const std::string& path, const char* source)>& accept) {
  const auto foundIn = [&](const Folders& folders, const char* source) {
    return std::any_of(folders.begin(), folders.end(), [&](const std::string& folder) {
      const std::string tuned = folder + "/glibc-hwcaps/";
      if (!tunedFolders().empty() && access(tuned.c_str(), F_OK) == 0) {
        for (const char* level : tunedFolders()) {
          if (accept(concat(tuned, level, "/", soname), source)) return true;
        }
      }
      return accept(concat(folder, "/", soname), source);
    });
  };
  if ((!rules.hasRunpath && foundIn(rules.rpath, "RPATH")) ||
      foundIn(libraryPath, "LD_LIBRARY_PATH") || foundIn(rules.runpath, "RUNPATH")) {
    return true;
  }
  // -z nodefaultlib also rules out the cache's entries in the default folders.
  const Folders defaults = defaultFolders();
  const std::string cached = findInSystemCache(soname);
  const bool allowed = rules.useDefaultFolders ||
                       std::none_of(defaults.begin(), defaults.end(), [&](const std::string& each) {
                         return cached.starts_with(each + '/');
                       });
  if (!cached.empty() && allowed && accept(cached, "ld.so.cache")) return true;
  return rules.useDefaultFolders && foundIn(defaults, "default folder");
}

Folders searchedFolders(const SearchRules& rules, const Folders& libraryPath) {
  Folders all = rules.hasRunpath ? Folders() : rules.rpath;
  for (const Folders& folders :
       {libraryPath, rules.runpath, rules.useDefaultFolders ? defaultFolders() : Folders()}) {
    for (const std::string& folder : folders) addOnce(all, folder);
  }
  return all;
}

}  // namespace pyplex::loader::detail
