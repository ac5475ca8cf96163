find_package(SQLite3 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)
find_path(ZSTD_INCLUDE_DIR zstd.h REQUIRED)
find_path(NANOPB_INCLUDE_DIR pb_decode.h PATH_SUFFIXES nanopb REQUIRED)
find_library(NANOPB_LIBRARY NAMES libprotobuf-nanopb.a protobuf-nanopb REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(gir STATIC ${sources})
add_library(gir::gir ALIAS gir)
set_target_properties(gir PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_compile_options(gir PRIVATE -fno-semantic-interposition)
target_compile_definitions(gir PRIVATE GIR_VERSION="${gir_VERSION}")
target_include_directories(gir PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                      $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
                               PRIVATE . ${gir_SOURCE_DIR})
target_include_directories(gir SYSTEM PRIVATE ${NANOPB_INCLUDE_DIR} ${ZSTD_INCLUDE_DIR})

# The library carries the style and the scripts of its HTML pages as data.
set(page_assets ${CMAKE_CURRENT_SOURCE_DIR}/report/page/assets)
file(GLOB page_asset_files CONFIGURE_DEPENDS ${page_assets}/*)
set_source_files_properties(report/page/page.c PROPERTIES OBJECT_DEPENDS "${page_asset_files}"
                            COMPILE_DEFINITIONS GIR_PAGE_ASSETS="${page_assets}")
target_link_libraries(gir PRIVATE SQLite::SQLite3 Threads::Threads ZLIB::ZLIB
                                  $<BUILD_INTERFACE:${NANOPB_LIBRARY}>
                                  $<BUILD_INTERFACE:${ZSTD_LIBRARY}> m)
