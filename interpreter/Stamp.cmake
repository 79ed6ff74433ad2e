# Writes the header OUTPUT, with a hash of the contents of FILES, which is separated by "|".

string(REPLACE "|" ";" files "${FILES}")
foreach(file IN LISTS files)
  file(SHA256 "${file}" hash)
  string(SHA256 stamp "${stamp}${hash}")
endforeach()
file(WRITE "${OUTPUT}" "#pragma once\ninline constexpr char kPyplexBridgeStamp[] = \"${stamp}\";\n")
