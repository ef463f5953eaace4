file(GLOB page CONFIGURE_DEPENDS page/*)
add_custom_command(
  OUTPUT page.inc
  COMMAND ${CMAKE_COMMAND} "-DFILES=${page}" -DOUTPUT=page.inc -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${page} embed.cmake
  VERBATIM)

sluice_library(console PUBLIC sluice_transport)
target_sources(sluice_console PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page.inc)
target_include_directories(sluice_console PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
