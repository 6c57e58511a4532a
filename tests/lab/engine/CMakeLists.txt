# A stand-in with NInfer's requirements, targets and paths.
cmake_minimum_required(VERSION 3.28)
project(ninfer LANGUAGES CXX CUDA)
set(CMAKE_CXX_FLAGS_RELEASE "-O0")

if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
  message(FATAL_ERROR "NInfer requires CUDA 12.8 or newer")
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(MEDIA REQUIRED IMPORTED_TARGET
  libavformat>=60 libavcodec>=60 libavutil>=58 libswscale>=7 libcurl>=7.85)

include(FetchContent)
FetchContent_Declare(cutlass GIT_REPOSITORY https://github.com/NVIDIA/cutlass.git GIT_TAG v4.4.2)
FetchContent_MakeAvailable(cutlass)

# Ten edges that take as long as /etc/lab/edge-seconds says, in place of the real engine's 400.
# They then wait while a test holds "build".
foreach(n RANGE 9)
  add_custom_command(OUTPUT edge${n}.done
    COMMAND sh -c "sleep $(cat /etc/lab/edge-seconds); echo ${n} >> edges.log"
    COMMAND sh -c "while [ -e /run/lab/hold-build ]; do sleep 0.02; done; touch edge${n}.done" VERBATIM)
  list(APPEND EDGES edge${n}.done)
endforeach()
add_custom_target(edges DEPENDS ${EDGES})

add_library(kernel STATIC kernel.cu)
target_link_libraries(kernel PUBLIC CUTLASS PkgConfig::MEDIA)
add_dependencies(kernel edges)
add_subdirectory(apps)
