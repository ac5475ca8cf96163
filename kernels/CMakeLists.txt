# The implementations of the device interface.
file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.c)
file(GLOB common_sources CONFIGURE_DEPENDS common/*.c)
target_sources(gir PRIVATE open.c ${common_sources} ${cpu_sources})
# These let loops vectorise. Unlike -ffast-math, they keep NaN, infinities and -0.0.
set(cpu_options -fopenmp-simd -fno-math-errno -fno-trapping-math -ffp-contract=fast
                $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>)
set_source_files_properties(${cpu_sources} TARGET_DIRECTORY gir
                            PROPERTIES COMPILE_OPTIONS "${cpu_options}")
target_link_libraries(gir_dependencies INTERFACE ${CMAKE_DL_LIBS})

add_subdirectory(cuda)
