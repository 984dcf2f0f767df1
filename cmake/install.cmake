# `cmake --install`: the program, the headers, and one shared library with its package config.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_library(bitpress_shared SHARED $<TARGET_OBJECTS:bitpress_api>)
target_link_libraries(bitpress_shared PRIVATE bitpress_api)
target_include_directories(bitpress_shared INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(bitpress_shared INTERFACE cxx_std_20)
# The options are structs that grow, so a program must be compiled again for each minor version.
set_target_properties(bitpress_shared PROPERTIES OUTPUT_NAME bitpress EXPORT_NAME bitpress
  LINKER_LANGUAGE CXX SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/bitpress)
install(TARGETS bitpress)
install(TARGETS bitpress_shared EXPORT bitpress)
install(DIRECTORY include/bitpress TYPE INCLUDE)
install(EXPORT bitpress NAMESPACE bitpress:: FILE bitpress-config.cmake DESTINATION ${config_folder})
write_basic_package_version_file(bitpress-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/bitpress-config-version.cmake DESTINATION ${config_folder})
