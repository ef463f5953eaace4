# A project that uses an installed Sluice. Sluice's own build reads it too, for clang-tidy's sake.
cmake_minimum_required(VERSION 3.21...4.0)
project(Consumer CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(Sluice 0.1 CONFIG REQUIRED)
endif()

add_executable(consumer_test consumer_test.cc)
target_link_libraries(consumer_test PRIVATE Sluice::testing GTest::gtest_main)
