# What `cmake --install` and CPack put on a user's machine.
include(CMakePackageConfigHelpers)

set(tools gopt gcost grun gtensorid)
set(data ${CMAKE_INSTALL_DATADIR})
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/gir)
set(private_folder ${CMAKE_INSTALL_LIBDIR}/gir)
set(built ${CMAKE_CURRENT_BINARY_DIR})

install(TARGETS ${tools})
install(TARGETS gir_static gir_dependencies EXPORT gir)
install(DIRECTORY ${gir_SOURCE_DIR}/lib/include/gir TYPE INCLUDE)
install(EXPORT gir NAMESPACE gir:: FILE gir-targets.cmake DESTINATION ${package_folder})

# The CUDA runtime is copied, so that programs link on machines without the Toolkit.
get_target_property(cuda_runtime gir GIR_CUDA_RUNTIME)
set(cuda_flags "")
if(cuda_runtime)
  get_filename_component(cuda_runtime ${cuda_runtime} REALPATH)
  install(FILES ${cuda_runtime} DESTINATION ${private_folder} RENAME libcudart_static.a)
  set(cuda_flags " \${libdir}/gir/libcudart_static.a -lrt")
endif()

write_basic_package_version_file(gir-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES gir-config.cmake ${built}/gir-config-version.cmake DESTINATION ${package_folder})

# Paths start from the file's own folder, so the prefix can be chosen at install time.
file(RELATIVE_PATH libdir_to_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(gir.pc.in gir.pc @ONLY)
install(FILES ${built}/gir.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

foreach(tool ${tools})
  set(man ${gir_SOURCE_DIR}/tools/man)
  add_custom_command(OUTPUT ${tool}.1 DEPENDS ${tool} ${man}/page.cmake ${man}/${tool}.man
                     COMMAND ${CMAKE_COMMAND} -Dtool=$<TARGET_FILE:${tool}> -Dversion=${gir_VERSION}
                             -Dpage=${built}/${tool}.1 -P ${man}/page.cmake VERBATIM)
  list(APPEND pages ${built}/${tool}.1)
  install(FILES ../completion/gir.bash DESTINATION ${data}/bash-completion/completions RENAME ${tool})
endforeach()
add_custom_target(gir_man_pages ALL DEPENDS ${pages})
install(FILES ${pages} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ../completion/gir.zsh DESTINATION ${data}/zsh/vendor-completions RENAME _gir)

install(DIRECTORY ../editors/vim/ DESTINATION ${data}/vim/vimfiles/pack/gir/start/gir)
install(DIRECTORY ../editors/vscode DESTINATION ${data}/gir)
install(FILES ../gir_record.py DESTINATION ${data}/gir)
install(FILES ${gir_SOURCE_DIR}/README.md TYPE DOC)
install(DIRECTORY ${gir_SOURCE_DIR}/docs TYPE DOC)

if(gir_is_top_level)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The gir maintainers" CACHE STRING "The .deb's maintainer")
  set(CPACK_PACKAGE_DESCRIPTION
      "gir tells whether a model fits on a GPU, how long a step takes, what rewrites\n"
      "buy and where the memory went. This package has its tools and its C library.")
  string(JOIN "" CPACK_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS
      "libnanopb-dev, libsqlite3-dev, libzstd-dev, zlib1g-dev")
  # Debian's grun, a run dialog, has a program of the same name.
  set(CPACK_DEBIAN_PACKAGE_CONFLICTS grun)
  set(CPACK_OUTPUT_CONFIG_FILE ${gir_BINARY_DIR}/CPackConfig.cmake)
  include(CPack)
endif()
