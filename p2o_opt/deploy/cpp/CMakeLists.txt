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

# run_model checks and times a model on tensors. p2o_run answers for photos.
set(programs run_model)
add_executable(run_model main.cpp)
find_package(OpenCV QUIET COMPONENTS core imgproc imgcodecs OPTIONAL_COMPONENTS geometry)
find_package(nlohmann_json 3.9 QUIET)
if(OpenCV_FOUND AND nlohmann_json_FOUND)
  list(APPEND programs p2o_run)
  add_executable(p2o_run run.cpp)
  target_link_libraries(p2o_run PRIVATE ${OpenCV_LIBS} nlohmann_json::nlohmann_json)
else()
  message(STATUS "p2o_run is not built: it needs OpenCV and nlohmann_json. -DCMAKE_PREFIX_PATH says where they are.")
endif()

foreach(program ${programs})
  target_compile_features(${program} PRIVATE cxx_std_17)
  target_include_directories(${program} SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
  target_link_libraries(${program} PRIVATE ${ONNXRUNTIME_LIBRARY})
  if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    # conda's onnxruntime comes with a C++ library that may be newer than the compiler's.
    target_link_options(${program} PRIVATE LINKER:--allow-shlib-undefined)
  endif()
endforeach()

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
    set_target_properties(${programs} PROPERTIES BUILD_RPATH "$ORIGIN")
  endif()
endif()
