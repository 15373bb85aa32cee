# cmake -S cpp -B build -DONNXRUNTIME_ROOT=FOLDER && cmake --build build --config Release
# FOLDER has onnxruntime's headers and library: an unpacked release or Android .aar, or a conda environment.
cmake_minimum_required(VERSION 3.18)
project(run_model CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h HINTS ${ONNXRUNTIME_ROOT} NO_CMAKE_FIND_ROOT_PATH REQUIRED
          PATH_SUFFIXES include headers include/onnxruntime include/onnxruntime/core/session onnxruntime)
find_library(ONNXRUNTIME_LIBRARY onnxruntime HINTS ${ONNXRUNTIME_ROOT} NO_CMAKE_FIND_ROOT_PATH REQUIRED
             PATH_SUFFIXES lib lib64 jni/${ANDROID_ABI})

add_executable(run_model main.cpp)
target_compile_features(run_model PRIVATE cxx_std_17)
target_include_directories(run_model SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(run_model PRIVATE ${ONNXRUNTIME_LIBRARY})
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # conda's onnxruntime comes with a C++ library that may be newer than the compiler's.
  target_link_options(run_model PRIVATE LINKER:--allow-shlib-undefined)
endif()

# A copy of the library goes beside the program, under the name that the program asks for, so that the two can move
# to a device together. `p2o-opt bench --binary` sends both.
get_filename_component(library_folder ${ONNXRUNTIME_LIBRARY} DIRECTORY)
if(WIN32)
  file(GLOB dlls ${library_folder}/onnxruntime*.dll)
  if(dlls)
    add_custom_command(TARGET run_model POST_BUILD
                       COMMAND ${CMAKE_COMMAND} -E copy_if_different ${dlls} $<TARGET_FILE_DIR:run_model>)
  endif()
elseif(CMAKE_OBJDUMP AND NOT APPLE)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${ONNXRUNTIME_LIBRARY} OUTPUT_VARIABLE library_headers)
  if(library_headers MATCHES "SONAME +([^\n]+)")
    get_filename_component(library_file ${ONNXRUNTIME_LIBRARY} REALPATH)
    configure_file(${library_file} ${CMAKE_MATCH_1} COPYONLY)
    set_target_properties(run_model PROPERTIES BUILD_RPATH "$ORIGIN")
  endif()
endif()
