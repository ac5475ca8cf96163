# The CUDA device. nvcc makes only device code, which the library carries as data, so the library
# stays C and a program does nothing for CUDA until it opens a GPU.
set(oldest_toolkit 12.8)
option(GIR_CUDA "Build the CUDA device if the CUDA Toolkit is found" ON)
set(GIR_CUDA_ARCHITECTURES "80;90" CACHE STRING "The GPUs to compile for; later ones compile the last's PTX")

if(GIR_CUDA)
  find_package(CUDAToolkit QUIET)
endif()
if(NOT GIR_CUDA)
  set(cause "GIR_CUDA is off")
elseif(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  set(cause "No CUDA Toolkit found")
elseif(CUDAToolkit_VERSION VERSION_LESS oldest_toolkit)
  set(cause "CUDA Toolkit ${CUDAToolkit_VERSION} is older than ${oldest_toolkit}")
elseif(NOT (TARGET CUDA::cudart_static AND TARGET CUDA::cublasLt AND TARGET CUDA::nvrtc))
  set(cause "The CUDA Toolkit lacks its static runtime, cuBLASLt or NVRTC")
endif()
if(DEFINED cause)
  message(STATUS "${cause}: building without the CUDA device. GPU cost is predicted all the same")
  target_sources(gir PRIVATE absent/device.c)
  return()
endif()

find_path(GIR_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS}
          DOC "The headers of cuDNN 9; OFF builds without it")
file(GLOB host_sources CONFIGURE_DEPENDS *.c tiled/*.c)
if(GIR_CUDNN_INCLUDE_DIR)
  file(GLOB dnn_sources CONFIGURE_DEPENDS dnn/*.c)
  set(include_folders ${CUDAToolkit_INCLUDE_DIRS} ${GIR_CUDNN_INCLUDE_DIR})
  set(dnn_status "with cuDNN")
else()
  set(dnn_sources absent/dnn.c)
  set(include_folders ${CUDAToolkit_INCLUDE_DIRS})
  set(dnn_status "without cuDNN, so convolutions and attention will be slow")
endif()
list(JOIN GIR_CUDA_ARCHITECTURES ", sm_" targets)
message(STATUS "CUDA Toolkit ${CUDAToolkit_VERSION}: building the CUDA device for sm_${targets}, "
               "${dnn_status}")

set(nvcc_options -std=c++17 --threads 2 -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
if(GIR_WERROR)
  list(APPEND nvcc_options -Werror=all-warnings)
endif()
foreach(architecture ${GIR_CUDA_ARCHITECTURES})
  list(APPEND nvcc_options -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
list(GET GIR_CUDA_ARCHITECTURES -1 newest)
list(APPEND nvcc_options -gencode=arch=compute_${newest},code=compute_${newest})

# --keep leaves the PTX, which a test reads.
file(GLOB device_sources CONFIGURE_DEPENDS device/*.cu device/*.cuh device/*.h)
set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
add_custom_command(OUTPUT ${fatbin} DEPENDS ${device_sources} COMMENT "Compiling the CUDA kernels"
                   COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${nvcc_options} --keep -fatbin -o ${fatbin}
                           ${CMAKE_CURRENT_SOURCE_DIR}/device/kernels.cu VERBATIM)

# A target of its own, so that the rest of the library does not wait for nvcc.
add_library(gir_cuda OBJECT ${host_sources} ${dnn_sources} ${fatbin})
set_target_properties(gir_cuda PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(gir_cuda PRIVATE $<TARGET_PROPERTY:gir,INCLUDE_DIRECTORIES>)
target_include_directories(gir_cuda SYSTEM PUBLIC ${include_folders})
target_compile_definitions(gir_cuda PRIVATE GIR_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}"
                           GIR_CUDA_FATBIN="${fatbin}"
                           GIR_CUDA_DEVICE_DIR="${CMAKE_CURRENT_SOURCE_DIR}/device")
set_source_files_properties(code.c PROPERTIES OBJECT_DEPENDS ${fatbin})
target_sources(gir PRIVATE $<TARGET_OBJECTS:gir_cuda>)
# An installed library links the copy of the runtime that is installed beside it.
set(installed_runtime $<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/gir/libcudart_static.a)
set_target_properties(gir PROPERTIES GIR_CUDA_RUNTIME ${CUDA_cudart_static_LIBRARY})
target_link_libraries(gir_dependencies INTERFACE $<BUILD_INTERFACE:${CUDA_cudart_static_LIBRARY}>
                                                 $<INSTALL_INTERFACE:${installed_runtime}> rt)
