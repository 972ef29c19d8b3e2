# cmake -S bindings/c/examples -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(zerolane_examples C CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(zerolane 0.1 REQUIRED)

add_executable(camera camera.c)
target_link_libraries(camera PRIVATE zerolane::static)

add_executable(event_loop event_loop.cpp)
target_link_libraries(event_loop PRIVATE zerolane::zerolane)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(cuda_consumer cuda_consumer.cu)
  set_target_properties(cuda_consumer PROPERTIES CUDA_STANDARD 17)
  target_link_libraries(cuda_consumer PRIVATE zerolane::zerolane)
endif()

find_package(CUDAToolkit QUIET)
find_path(TENSORRT_HEADERS NvInfer.h)
find_library(TENSORRT_LIBRARY nvinfer)
if(CUDAToolkit_FOUND AND TENSORRT_HEADERS AND TENSORRT_LIBRARY)
  add_executable(tensorrt tensorrt.cpp)
  target_include_directories(tensorrt PRIVATE ${TENSORRT_HEADERS})
  target_link_libraries(tensorrt PRIVATE zerolane::zerolane CUDA::cudart ${TENSORRT_LIBRARY})
endif()
