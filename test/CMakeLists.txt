find_path(CUNIT_INCLUDE_DIR CUnit/CUnit.h)
find_library(CUNIT_LIBRARY cunit)
find_package(Python3 COMPONENTS Interpreter QUIET)
# Debian and Ubuntu keep lit and FileCheck in a folder for each LLVM version.
file(GLOB llvm_folders /usr/lib/llvm-*)
list(SORT llvm_folders COMPARE NATURAL ORDER DESCENDING)
find_program(GIR_LIT NAMES lit.py lit HINTS ${llvm_folders} PATH_SUFFIXES build/utils/lit)
find_program(GIR_FILECHECK FileCheck HINTS ${llvm_folders} PATH_SUFFIXES bin)
set(GIR_SHARED_DIR ${gir_SOURCE_DIR}/../shared CACHE PATH "Test data; tests skip without it")
set(GIR_PEER_PYTHON ${gir_SOURCE_DIR}/.venv/bin/python
    CACHE FILEPATH "A Python with test/requirements.txt installed; tests skip without it")

if(NOT (CUNIT_INCLUDE_DIR AND CUNIT_LIBRARY AND Python3_FOUND AND GIR_LIT AND GIR_FILECHECK))
  set(missing "The tests need CUnit, Python 3, lit and FileCheck; tools/setup.sh installs them")
  message(STATUS ${missing})
  add_test(NAME dependencies COMMAND sh -c "echo '${missing}'; exit 1")
  add_subdirectory(cuda)
  return()
endif()

file(GLOB support_sources CONFIGURE_DEPENDS unit/support/*.c)
add_library(gir_test_support STATIC ${support_sources})
target_include_directories(gir_test_support
                           PUBLIC unit ${gir_SOURCE_DIR}/lib ${gir_SOURCE_DIR} ${CUNIT_INCLUDE_DIR})
target_compile_definitions(gir_test_support PUBLIC GIR_SOURCE_DIR="${gir_SOURCE_DIR}")
target_link_libraries(gir_test_support PUBLIC gir ${CUNIT_LIBRARY} m)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/*_test.c)
foreach(source ${unit_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/unit)
  target_link_libraries(${name} PRIVATE gir_test_support)
  string(REGEX REPLACE "_test$" "" subject ${name})
  add_test(NAME unit/${subject} COMMAND ${name})
endforeach()

target_compile_definitions(allocator_test PRIVATE GIR_SHARED_DIR="${GIR_SHARED_DIR}")

get_filename_component(llvm_bin ${GIR_FILECHECK} DIRECTORY)
file(GLOB lit_entries CONFIGURE_DEPENDS LIST_DIRECTORIES true lit/*)
foreach(folder ${lit_entries})
  get_filename_component(name ${folder} NAME)
  if(IS_DIRECTORY ${folder} AND NOT name MATCHES "^(Inputs|__pycache__)$")
    add_test(NAME lit/${name}
             COMMAND ${Python3_EXECUTABLE} ${GIR_LIT} -sv -Dbuild=${gir_BINARY_DIR}
                     -Dllvm_bin=${llvm_bin} ${folder})
  endif()
endforeach()

# Tests on real models and against peers. They exit with 77, and say why, if those are absent.
if(EXISTS ${GIR_PEER_PYTHON})
  set(driver_python ${GIR_PEER_PYTHON})
else()
  set(driver_python ${Python3_EXECUTABLE})
endif()
# Bytecode is kept, in the build folder: without it, importing PyTorch takes three times as long.
set(driver_environment GIR_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} GIR_SHARED=${GIR_SHARED_DIR}
                       PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=${gir_BINARY_DIR}/pycache)
file(GLOB drivers CONFIGURE_DEPENDS models/*_test.py)
foreach(driver ${drivers})
  get_filename_component(name ${driver} NAME_WE)
  string(REGEX REPLACE "_test$" "" subject ${name})
  add_test(NAME models/${subject} COMMAND ${driver_python} ${driver})
  set_tests_properties(models/${subject} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT
                       "${driver_environment}")
endforeach()

# The Python package is tested from the build folder, with the headers of the Python that runs it.
set(Python_EXECUTABLE ${driver_python})
find_package(Python 3.10 COMPONENTS Interpreter Development.Module QUIET)
if(Python_FOUND)
  add_subdirectory(${gir_SOURCE_DIR}/tools/python/extension python)
endif()

# CTest lists skipped tests without their output, so the reasons are printed at the end.
file(WRITE ${gir_BINARY_DIR}/CTestCustom.cmake [[
set(CTEST_CUSTOM_POST_TEST "sh -c \"cat Testing/Temporary/LastTest.log.tmp* | grep -a ^SKIPPED: | sort -u\"")
]])

file(GLOB benchmarks CONFIGURE_DEPENDS bench/*.c)
foreach(source ${benchmarks})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/bench)
  target_link_libraries(${name} PRIVATE gir)
endforeach()

# The manual's programs, which its test runs.
foreach(name memory reciprocal walk)
  add_executable(${name} ${gir_SOURCE_DIR}/docs/examples/${name}.c)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${gir_BINARY_DIR}/examples)
  target_link_libraries(${name} PRIVATE gir::gir)
endforeach()
add_test(NAME docs/manual
         COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/docs/manual_test.py)
set_tests_properties(docs/manual PROPERTIES ENVIRONMENT GIR_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

add_subdirectory(cuda)
add_subdirectory(fuzz)
add_test(NAME design/layering
         COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/design/layering_test.py)
add_custom_target(gir_shared_for_tests ALL DEPENDS gir_shared)
add_test(NAME design/exports
         COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/design/exports_test.py)
set_tests_properties(design/exports PROPERTIES ENVIRONMENT GIR_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
