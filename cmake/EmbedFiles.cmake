# The script behind pyplex_embed_files. FILES is separated by "|".

string(REPLACE "|" ";" files "${FILES}")
set(text "")
foreach(file IN LISTS files)
  file(RELATIVE_PATH name "${BASE}" "${file}")
  file(READ "${file}" contents)
  string(APPEND text "{\"${name}\", R\"pyplex_file(${contents})pyplex_file\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "${text}")
