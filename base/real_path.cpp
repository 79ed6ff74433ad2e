#include "base/real_path.h"

#include <linux/magic.h>
#include <sys/vfs.h>

namespace pyplex::base {
namespace {

namespace fs = std::filesystem;

/// As in Linux.
constexpr int kMaxLinks = 40;

bool isRootOfProcess(const fs::path& link) {
  struct statfs system {};
  return link.filename() == "root" && statfs(link.parent_path().c_str(), &system) == 0 &&
         system.f_type == PROC_SUPER_MAGIC;
}

void follow(fs::path& resolved, const fs::path& path, int& links) {
  for (const fs::path& part : path) {
    if (part.empty() || part == ".") continue;
    const fs::path next = part == ".." ? resolved.parent_path() : resolved / part;
    std::error_code notALink;
    const fs::path target = fs::read_symlink(next, notALink);
    if (notALink || isRootOfProcess(next)) {
      resolved = next;
    } else if (++links > kMaxLinks) {
      throw fs::filesystem_error("cannot follow the links", next,
                                 std::make_error_code(std::errc::too_many_symbolic_link_levels));
    } else {
      follow(resolved, target, links);
    }
  }
}

}  // namespace

fs::path realPath(const fs::path& path) {
  fs::path resolved;
  int links = 0;
  follow(resolved, fs::absolute(path), links);
  return resolved;
}

}  // namespace pyplex::base
