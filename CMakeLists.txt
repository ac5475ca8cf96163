cmake_minimum_required(VERSION 3.20)
project(gir VERSION 0.1.0 DESCRIPTION "An IR for tensor graphs, and tools on it" LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND gir_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
string(COMPARE EQUAL "${gir_SOURCE_DIR}" "${CMAKE_SOURCE_DIR}" gir_is_top_level)

option(GIR_WERROR "Treat compiler warnings as errors" OFF)
option(GIR_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(GIR_TESTS "Build the tests" ${gir_is_top_level})

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${gir_BINARY_DIR}/bin)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${gir_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
# Tables of descriptors leave trailing fields to their zero defaults.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes
                    -Wmissing-prototypes -Wvla -Wformat=2 -Wno-missing-field-initializers)
if(GIR_WERROR)
  add_compile_options(-Werror)
endif()
if(GIR_SANITIZE)
  add_compile_options(-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

add_subdirectory(lib)
add_subdirectory(grammar)
add_subdirectory(kernels)
add_subdirectory(tools)
if(GIR_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
