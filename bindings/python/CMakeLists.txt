find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir ERROR_QUIET
                OUTPUT_VARIABLE pybind11_hint OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(pybind11 3 CONFIG REQUIRED HINTS ${pybind11_hint})

set(package ${PROJECT_BINARY_DIR}/python/meshcomms)
Python_add_library(python_native MODULE WITH_SOABI
  src/arguments.cpp src/array.cpp src/buffer.cpp src/call.cpp src/checkpoint.cpp
  src/collectives.cpp src/comm.cpp src/creation.cpp src/dtype.cpp src/errors.cpp src/extensions.cpp
  src/interpreter.cpp src/interruption.cpp src/log.cpp src/module.cpp src/nccl_comm.cpp
  src/pin.cpp src/registration.cpp src/resource.cpp src/sharding.cpp src/streams.cpp src/trace.cpp
  src/batch.cpp src/completions.cpp src/inbox.cpp src/peer.cpp src/transfer.cpp
  src/transport.cpp src/weight_sync.cpp src/window.cpp)
target_link_libraries(python_native PRIVATE
  pybind11::headers meshcomms::comms meshcomms::ncclx meshcomms::transport Threads::Threads)
target_compile_definitions(python_native PRIVATE NCCLX_OWN_TYPES)
target_compile_options(python_native PRIVATE $<$<CONFIG:RelWithDebInfo>:-g1>)
# RPATH, since RUNPATH would hide the interpreter's own. Under conda, that leads to the libstdc++
# that torch needs, and the system's older one would otherwise be loaded first.
target_link_options(python_native PRIVATE LINKER:--disable-new-dtags)
# As one unit, since pybind11's headers take most of the time.
set_target_properties(python_native PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib"
  CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

set(libraries transport ncclx comms)
set(tools meshcomms-checkpoint meshcomms-info)
if(TARGET meshcomms-trace)
  list(APPEND tools meshcomms-trace)
endif()
file(GLOB headers CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/transport/include/meshcomms/*.h
  ${PROJECT_SOURCE_DIR}/ncclx/include/meshcomms/*.h
  ${PROJECT_SOURCE_DIR}/comms/include/meshcomms/*.h)

# Builds all that the package holds.
add_custom_target(python_package ALL)
add_dependencies(python_package python_native jax_abi ${tools} meshcomms-run)

if(SKBUILD)
  include(Wheel.cmake)
else()
  include(BuildTree.cmake)
endif()
