# A user's project. It finds an installed gir, or fetches one if GIR_URL is set.
cmake_minimum_required(VERSION 3.20)
project(consumer C)

if(GIR_URL)
  include(FetchContent)
  FetchContent_Declare(gir GIT_REPOSITORY ${GIR_URL} GIT_TAG ${GIR_TAG})
  FetchContent_MakeAvailable(gir)
else()
  find_package(gir 0.1 REQUIRED)
endif()

foreach(program fits reciprocal)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE gir::gir)
endforeach()
