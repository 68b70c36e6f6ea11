# The library, its headers, and what find_package and pkg-config need. All of it is relocatable.
include(CMakePackageConfigHelpers)

install(TARGETS gpulog EXPORT gpulog LIBRARY DESTINATION lib COMPONENT main INCLUDES DESTINATION include)
install(DIRECTORY include/gpulog DESTINATION include COMPONENT main)
install(EXPORT gpulog NAMESPACE gpulog:: FILE gpulogConfig.cmake DESTINATION lib/cmake/gpulog COMPONENT main)
write_basic_package_version_file(gpulogConfigVersion.cmake COMPATIBILITY SameMajorVersion)
configure_file(cmake/gpulog.pc.in gpulog.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gpulogConfigVersion.cmake DESTINATION lib/cmake/gpulog COMPONENT main)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gpulog.pc DESTINATION lib/pkgconfig COMPONENT main)
