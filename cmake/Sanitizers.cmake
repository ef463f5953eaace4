# The builds of scripts/sanitize and scripts/fuzz, where SLUICE_SANITIZER is `address` or `thread`.
# They use Clang, unoptimised and with a precompiled header, which takes a third of GCC's time.
set(folder ${PROJECT_SOURCE_DIR}/tests/sanitizers)

if(SLUICE_SANITIZER STREQUAL address)
  set(sanitize -fsanitize=address,undefined -fno-sanitize=vptr,function)
  set(instrument -fsanitize=fuzzer-no-link -fsanitize-coverage-allowlist=${folder}/coverage.txt
                 -fsanitize-ignorelist=${folder}/unchecked.txt)
else()
  set(sanitize -fsanitize=thread)
endif()
# The prebuilt libraries have GCC's names for templates, which Clang kept until version 17.
set(flags ${sanitize} ${instrument} -O0 -gline-tables-only -w -fPIC -fclang-abi-compat=17
          -DNDEBUG -DPROTOBUF_USE_DLLS -D_GLIBCXX_ASSERTIONS -DSLUICE_SANITIZED)

set(prelude ${PROJECT_BINARY_DIR}/prelude.pch)
separate_arguments(toolchain_flags UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
get_directory_property(common_flags COMPILE_OPTIONS)
add_custom_command(
  OUTPUT ${prelude}
  COMMAND ${CMAKE_CXX_COMPILER} ${toolchain_flags} ${common_flags} ${flags} -std=gnu++20
          -fpch-instantiate-templates -x c++-header ${folder}/prelude.h -o ${prelude}
  DEPENDS ${folder}/prelude.h
  VERBATIM)
add_library(prelude INTERFACE ${prelude})
set_target_properties(prelude PROPERTIES EXCLUDE_FROM_ALL ON)
link_libraries($<BUILD_INTERFACE:prelude>)

# Last on the command line, because the header fits no target's own optimisation level.
list(JOIN flags " " flags)
string(APPEND CMAKE_CXX_COMPILE_OBJECT " ${flags} -include-pch ${prelude}")
unset(CMAKE_CXX_COMPILER_LAUNCHER)

# The sanitizer's runtime is in the program, so the libraries leave its symbols undefined.
get_directory_property(link_options LINK_OPTIONS)
list(REMOVE_ITEM link_options LINKER:--no-undefined)
set_directory_properties(PROPERTIES LINK_OPTIONS "${link_options};${sanitize}")
