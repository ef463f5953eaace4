# Writes the text FILES to OUTPUT as C++ initializers: {"name", "contents"},
set(code "")
foreach(path IN LISTS FILES)
  cmake_path(GET path FILENAME name)
  file(READ ${path} contents)
  string(APPEND code "{\"${name}\", R\"embedded(${contents})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${code}")
