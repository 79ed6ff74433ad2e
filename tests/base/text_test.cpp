#include "base/text.h"

#include <gtest/gtest.h>

namespace pyplex::base {
namespace {

TEST(Text, IsUtf8ByTheRuleThatPythonEnforces) {
  EXPECT_TRUE(isUtf8("a\xC3\xA9\xE2\x82\xAC\xF0\x9F\x98\x80"));
  // Cut short, overlong, a surrogate, and past U+10FFFF.
  for (const char* bad : {"\xE2\x82", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_FALSE(isUtf8(bad));
  }
}

TEST(Text, IsQuotedOnOneShortLine) {
  EXPECT_EQ(inQuotes("a\nb"), "'a?b'");
  EXPECT_EQ(inQuotes(std::string(1000, 'x')), "'" + std::string(200, 'x') + "...'");
  EXPECT_EQ(listed({"a", "b"}), "'a', 'b'");
  EXPECT_EQ(listed({}), "none");
}

}  // namespace
}  // namespace pyplex::base
