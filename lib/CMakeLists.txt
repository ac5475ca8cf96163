find_package(SQLite3 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)
find_path(ZSTD_INCLUDE_DIR zstd.h REQUIRED)
find_path(NANOPB_INCLUDE_DIR pb_decode.h PATH_SUFFIXES nanopb REQUIRED)
find_library(NANOPB_LIBRARY NAMES libprotobuf-nanopb.a protobuf-nanopb REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
# The tools and the tests link this archive, in which internal names can still be reached.
add_library(gir STATIC ${sources})
set_target_properties(gir PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden
                                     OUTPUT_NAME gir_internal)
target_compile_options(gir PRIVATE -fno-semantic-interposition)
target_compile_definitions(gir PRIVATE GIR_VERSION="${gir_VERSION}")
target_include_directories(gir PUBLIC include PRIVATE . ${gir_SOURCE_DIR})
target_include_directories(gir SYSTEM PRIVATE ${NANOPB_INCLUDE_DIR} ${ZSTD_INCLUDE_DIR})

# The library carries the style and the scripts of its HTML pages as data.
set(page_assets ${CMAKE_CURRENT_SOURCE_DIR}/report/page/assets)
file(GLOB page_asset_files CONFIGURE_DEPENDS ${page_assets}/*)
set_source_files_properties(report/page/page.c PROPERTIES OBJECT_DEPENDS "${page_asset_files}"
                            COMPILE_DEFINITIONS GIR_PAGE_ASSETS="${page_assets}")

add_library(gir_dependencies INTERFACE)
target_link_libraries(gir_dependencies INTERFACE SQLite::SQLite3 Threads::Threads ZLIB::ZLIB
                      $<BUILD_INTERFACE:${NANOPB_LIBRARY}> $<BUILD_INTERFACE:${ZSTD_LIBRARY}> m)
target_link_libraries(gir PRIVATE gir_dependencies)

# Other programs link the same code as one object, in which every name that the public headers do
# not declare is local.
set(object ${CMAKE_CURRENT_BINARY_DIR}/gir.o)
add_custom_command(OUTPUT ${object} DEPENDS gir COMMENT "Hiding the library's internal names"
                   COMMAND ${CMAKE_LINKER} -r -o ${object} --whole-archive $<TARGET_FILE:gir>
                   COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${object} VERBATIM)
add_library(gir_static STATIC ${object})
add_library(gir::gir ALIAS gir_static)
set_target_properties(gir_static PROPERTIES EXPORT_NAME gir)
# For bindings to other languages. It is built only on request, and is not installed.
add_library(gir_shared SHARED EXCLUDE_FROM_ALL ${object})
add_dependencies(gir_shared gir_static) # Or Make would write the object twice at once.
target_link_options(gir_shared PRIVATE LINKER:--exclude-libs,ALL)
foreach(library gir_static gir_shared)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME gir LINKER_LANGUAGE C
                                              LIBRARY_OUTPUT_DIRECTORY ${gir_BINARY_DIR}/lib)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PRIVATE gir_dependencies)
endforeach()
