# The extension, and links to the package's files beside it, so that python/ in the build folder
# can go on PYTHONPATH.
set(folder ${CMAKE_BINARY_DIR}/python)
add_library(gir_python MODULE calls.c convert.c module.c)
set_target_properties(gir_python PROPERTIES PREFIX "" OUTPUT_NAME _library SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${folder}/gir C_VISIBILITY_PRESET hidden)
target_include_directories(gir_python SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_link_libraries(gir_python PRIVATE gir::gir)
# Hiding the archives' symbols keeps them apart from Python's own zlib and SQLite. It also lets
# Debian's archives, which are compiled for executables, go into a shared object.
target_link_options(gir_python PRIVATE LINKER:--exclude-libs,ALL)

file(MAKE_DIRECTORY ${folder}/gir)
file(GLOB files CONFIGURE_DEPENDS ../gir/*.py)
foreach(file ${files})
  get_filename_component(name ${file} NAME)
  file(CREATE_LINK ${file} ${folder}/gir/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/../../gir_record.py ${folder}/gir_record.py SYMBOLIC)
