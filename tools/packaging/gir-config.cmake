# find_package(gir) defines gir::gir. The library is static, so its own dependencies are found too.
include(CMakeFindDependencyMacro)
find_dependency(SQLite3)
find_dependency(Threads)
find_dependency(ZLIB)

find_library(GIR_NANOPB_LIBRARY NAMES libprotobuf-nanopb.a protobuf-nanopb)
find_library(GIR_ZSTD_LIBRARY zstd)
if(NOT GIR_NANOPB_LIBRARY OR NOT GIR_ZSTD_LIBRARY)
  set(gir_FOUND FALSE)
  set(gir_NOT_FOUND_MESSAGE
      "gir needs nanopb and zstd, which are libnanopb-dev and libzstd-dev on Debian and Ubuntu")
  return()
endif()

if(NOT TARGET gir::gir)
  include(${CMAKE_CURRENT_LIST_DIR}/gir-targets.cmake)
  target_link_libraries(gir::gir INTERFACE ${GIR_NANOPB_LIBRARY} ${GIR_ZSTD_LIBRARY})
endif()
