# The wheel, which pip builds through scikit-build-core. It compiles the library too, unless
# gir_ROOT names the prefix under which the same version is installed.
cmake_minimum_required(VERSION 3.20)
project(gir_wheel LANGUAGES C)

# Static libraries are preferred, so that the wheel needs only the C library wherever it runs.
set(CMAKE_FIND_LIBRARY_SUFFIXES .a .so)
include(cmake/requirements.cmake)

if(gir_ROOT)
  find_package(gir ${SKBUILD_PROJECT_VERSION} EXACT REQUIRED)
else()
  add_subdirectory(../.. gir EXCLUDE_FROM_ALL)
endif()

add_subdirectory(extension)
install(TARGETS gir_python DESTINATION gir)
install(FILES ../gir_record.py DESTINATION .)

# The tools go into the environment's bin as they are, so Python does not start with them.
file(GLOB mains ../*.c)
file(GLOB common_sources ../common/*.c)
add_library(wheel_cli OBJECT ${common_sources})
target_include_directories(wheel_cli PUBLIC ..)
target_compile_definitions(wheel_cli PUBLIC _GNU_SOURCE)
target_link_libraries(wheel_cli PUBLIC gir::gir)
foreach(main ${mains})
  get_filename_component(tool ${main} NAME_WE)
  add_executable(wheel_${tool} ${main})
  set_target_properties(wheel_${tool} PROPERTIES OUTPUT_NAME ${tool})
  target_link_libraries(wheel_${tool} PRIVATE wheel_cli)
  install(TARGETS wheel_${tool} DESTINATION ${SKBUILD_SCRIPTS_DIR})
endforeach()

# The stub names every option, so it is written from the library's tables.
set(stub ${CMAKE_CURRENT_BINARY_DIR}/__init__.pyi)
set(writer ${CMAKE_CURRENT_SOURCE_DIR}/cmake/write_stub.py)
add_custom_command(OUTPUT ${stub} DEPENDS gir_python ${writer} VERBATIM
                   COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${CMAKE_BINARY_DIR}/python
                           ${Python_EXECUTABLE} -B ${writer} ${stub})
add_custom_target(gir_stub ALL DEPENDS ${stub})
install(FILES ${stub} DESTINATION gir)
