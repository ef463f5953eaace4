# sluice_library(NAME LINK_ARGUMENTS...): the sources below this folder, less those of the
# subdirectories added so far, as libsluice_NAME. The
# libraries are shared so that the BigQuery module, loaded later, sees the one copy of each.
function(sluice_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  get_directory_property(other_libraries SUBDIRECTORIES)
  foreach(folder IN LISTS other_libraries)
    file(GLOB_RECURSE theirs ${folder}/*.cc)
    list(REMOVE_ITEM sources ${theirs})
  endforeach()
  add_library(sluice_${name} SHARED ${sources})
  target_link_libraries(sluice_${name} ${ARGN})
endfunction()

# sluice_test(NAME LIBRARIES...): the sources in this folder as the GoogleTest program NAME_test.
function(sluice_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE GTest::gmock GTest::gtest GTest::gtest_main ${ARGN})
  # Test code is mostly macros: optimising it costs far more build time than it saves in running.
  target_compile_options(${name}_test PRIVATE -O0)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES LABELS googletest)
  add_dependencies(googletests ${name}_test)
endfunction()

# sluice_protos(NAME PROTOS... LINK LIBRARIES...): generated code as libsluice_NAME.
function(sluice_protos name)
  cmake_parse_arguments(ARG "" "" LINK ${ARGN})
  add_library(sluice_${name} SHARED ${ARG_UNPARSED_ARGUMENTS})
  get_target_property(google_protos protobuf::libprotobuf INTERFACE_INCLUDE_DIRECTORIES)
  protobuf_generate(TARGET sluice_${name} IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR} ${google_protos})
  target_include_directories(sluice_${name} SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(sluice_${name} PRIVATE -w -O1)
  target_link_libraries(sluice_${name} PUBLIC protobuf::libprotobuf ${ARG_LINK})
endfunction()
