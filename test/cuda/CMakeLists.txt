# The CUDA device's tests, which run on the emulator, and the programs that bench/gpu-check runs.
if(NOT TARGET gir_cuda)
  return()
endif()
find_package(CUDAToolkit REQUIRED QUIET)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(internal_headers ${gir_SOURCE_DIR}/lib ${gir_SOURCE_DIR})
get_target_property(cuda_headers gir_cuda INTERFACE_INCLUDE_DIRECTORIES)

add_library(gir_comparison OBJECT compare.c placement.c)
target_include_directories(gir_comparison PRIVATE ${internal_headers})
target_link_libraries(gir_comparison PUBLIC gir)
add_executable(gpu-compare)
target_link_libraries(gpu-compare PRIVATE gir_comparison)
add_executable(gpu-copy copy.c)
target_include_directories(gpu-copy SYSTEM PRIVATE ${cuda_headers})
target_link_libraries(gpu-copy PRIVATE gir)
if(NOT TARGET gir_test_support)
  return()
endif()

# The kernels' own source, compiled as C++ for the host.
set(host_compiler ${CMAKE_C_COMPILER} -x c++ -std=c++17 -fno-exceptions -fno-rtti -fPIC -shared -pipe
                  -include ${CMAKE_CURRENT_SOURCE_DIR}/emulator/host.cuh)
if(GIR_SANITIZE)
  list(APPEND host_compiler -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
endif()
set(device_folder ${gir_SOURCE_DIR}/kernels/cuda/device)
set(kernels ${CMAKE_CURRENT_BINARY_DIR}/kernels.so)
file(GLOB device_sources CONFIGURE_DEPENDS ${device_folder}/*.c* ${device_folder}/*.h)
add_custom_command(OUTPUT ${kernels} DEPENDS ${device_sources} emulator/host.cuh emulator/grid.h
                   COMMAND ${host_compiler} -Og -g1 ${device_folder}/kernels.cu -lm -o ${kernels}
                   COMMENT "Compiling the CUDA kernels for the host" VERBATIM)

file(GLOB emulator_sources CONFIGURE_DEPENDS emulator/*.c)
add_library(gir_emulator OBJECT ${emulator_sources} ${kernels})
if(GIR_CUDNN_INCLUDE_DIR)
  target_sources(gir_emulator PRIVATE emulator/dnn/backend.c emulator/dnn/heuristic.c
                                      emulator/dnn/operations.c)
  target_compile_definitions(gir_emulator PUBLIC EMULATOR_HAS_CUDNN
                             PRIVATE EMULATOR_DRIVER_STUB="${CUDAToolkit_LIBRARY_DIR}/stubs/libcuda.so")
else()
  set(without_cudnn --quiet)
endif()
list(JOIN host_compiler "' '" command)
target_compile_definitions(gir_emulator PRIVATE EMULATOR_KERNELS="${kernels}"
                           "EMULATOR_COMPILER=\"'${command}'\"")
target_include_directories(gir_emulator PUBLIC ${internal_headers})
target_include_directories(gir_emulator SYSTEM PUBLIC ${cuda_headers})
target_link_libraries(gir_emulator PUBLIC gir)
target_link_options(gir_emulator INTERFACE -rdynamic -Wl,--wrap=dlsym)
# At -O2, GCC keeps values in scratch registers across a switch of fibers.
set_source_files_properties(emulator/grid.c PROPERTIES COMPILE_OPTIONS
                            "-O1;-fno-sanitize=all;-fcf-protection=none")

add_executable(emulated-compare)
target_link_libraries(emulated-compare PRIVATE gir_emulator gir_comparison)
foreach(tool grun gcost)
  add_executable(emulated-${tool} ${gir_SOURCE_DIR}/tools/${tool}.c)
  target_link_libraries(emulated-${tool} PRIVATE gir_emulator gir_cli)
endforeach()
add_executable(emulated-steps steps.c)
target_link_libraries(emulated-steps PRIVATE gir_emulator)
foreach(test device tuning)
  add_executable(cuda_${test}_test ${test}_test.c)
  target_link_libraries(cuda_${test}_test PRIVATE gir_emulator gir_test_support)
  add_test(NAME cuda/${test} COMMAND cuda_${test}_test)
endforeach()

file(GLOB cases CONFIGURE_DEPENDS cases/*.txt)
add_test(NAME cuda/ops COMMAND emulated-compare --every-op --far ${without_cudnn} cuda:0 ${cases})
add_test(NAME cuda/ops-without-cudnn
         COMMAND emulated-compare --quiet cuda:1 ${CMAKE_CURRENT_SOURCE_DIR}/cases/cudnn.txt)
add_test(NAME cuda/graphs COMMAND ${driver_python} -B ${CMAKE_CURRENT_SOURCE_DIR}/graphs_test.py)
add_test(NAME cuda/measure COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/measure_test.py)
add_test(NAME cuda/ptx COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/ptx_test.py
                               ${gir_BINARY_DIR}/kernels/cuda)
add_test(NAME cuda/gpu-check-without-gpu
         COMMAND sh -c "CUDA_VISIBLE_DEVICES= \"$0\" --built \"$1\"; test $? -eq 3"
                 ${gir_SOURCE_DIR}/test/bench/gpu-check ${gir_BINARY_DIR})
set(environment XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache GIR_BIN=${gir_BINARY_DIR}/bin
                GIR_SHARED=${GIR_SHARED_DIR} PYTHONPATH=${gir_SOURCE_DIR}/test/models)
set_tests_properties(cuda/ops cuda/ops-without-cudnn cuda/device cuda/graphs cuda/measure
                     PROPERTIES ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77)
# It takes minutes, and would otherwise start last and leave the other cores idle.
set_tests_properties(cuda/ops PROPERTIES COST 1000)

# A mock of NCCL, compiled against NVIDIA's header. It finds the emulator in the program that loads it.
find_path(GIR_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(GIR_NCCL_INCLUDE_DIR)
  add_library(mock_nccl SHARED mock_nccl.c)
  set_target_properties(mock_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mock)
  target_include_directories(mock_nccl PRIVATE ${internal_headers} ${gir_SOURCE_DIR}/lib/include)
  target_include_directories(mock_nccl SYSTEM PRIVATE ${cuda_headers} ${GIR_NCCL_INCLUDE_DIR})
  target_compile_options(mock_nccl PRIVATE -Wno-missing-prototypes) # NCCL declares some with "()".
  add_dependencies(emulated-gcost mock_nccl)
endif()
add_test(NAME cuda/collectives
         COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/collectives_test.py)
set_tests_properties(cuda/collectives PROPERTIES ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77)
