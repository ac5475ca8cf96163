add_library(gir_cli STATIC common/cli.c common/heap.c)
target_include_directories(gir_cli PUBLIC .)
target_link_libraries(gir_cli PUBLIC gir)

# Each C file here is one tool.
file(GLOB mains CONFIGURE_DEPENDS *.c)
foreach(main ${mains})
  get_filename_component(tool ${main} NAME_WE)
  add_executable(${tool} ${main})
  target_link_libraries(${tool} PRIVATE gir_cli)
endforeach()

# The time model's formulas, for fit_model.py.
add_library(gir_bridge MODULE fitting/bridge.c fitting/served.c)
set_target_properties(gir_bridge PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${gir_BINARY_DIR}/lib)
target_include_directories(gir_bridge PRIVATE ${gir_SOURCE_DIR}/lib)
target_link_libraries(gir_bridge PRIVATE gir m)
