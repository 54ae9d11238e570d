option(MESHCOMMS_BUILD_KERNELS "Compile ncclx's kernels, if nvcc is found" ON)

# The headers that comms and the benchmarks may use. They need no CUDA toolkit.
add_library(ncclx_private INTERFACE)
target_include_directories(ncclx_private INTERFACE include private)
target_compile_definitions(ncclx_private INTERFACE NCCLX_OWN_TYPES)

add_library(ncclx_objects OBJECT
  src/alarm.c src/arguments.c src/call.c src/comm.c src/create.c src/dump.c
  src/error.c src/hints.c src/image.c src/launch.c src/library.c src/memory.c src/parent.c
  src/registration.c src/release.c src/scratch.c src/signals.c src/system.c src/thread.c
  src/trace.c src/watchdog.c
  src/extensions/all_to_all.c src/extensions/experts.c src/extensions/padded.c
  src/extensions/persistent.c src/extensions/quantize.c src/extensions/reproducible.c
  src/extensions/sparse.c src/extensions/window.c)
target_include_directories(ncclx_objects PRIVATE src)
# Of transport, only the inline <rt/text.h>: nothing of it is linked.
target_link_libraries(ncclx_objects PRIVATE ncclx_private transport_private)

# The kernels become a fatbin that the library embeds, so it links nothing of CUDA's.
find_program(MESHCOMMS_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
             PATH_SUFFIXES bin)
if(NOT MESHCOMMS_BUILD_KERNELS)
  set(left_out "MESHCOMMS_BUILD_KERNELS is off")
elseif(NOT MESHCOMMS_NVCC)
  set(left_out "nvcc was not found")
else()
  execute_process(COMMAND ${MESHCOMMS_NVCC} --list-gpu-code OUTPUT_VARIABLE gpus ERROR_QUIET)
  if(NOT gpus MATCHES "sm_100")
    set(left_out "${MESHCOMMS_NVCC} is older than 12.8, or does not run")
  endif()
endif()
if(left_out)
  message(NOTICE "ncclx's kernels are left out, since ${left_out}. Counts on the device, "
                 "dispatch and combine, and the reproducible, sparse and quantized reductions "
                 "will say that they are not supported.")
else()
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
  file(GLOB logic CONFIGURE_DEPENDS src/kernels/*.h)
  set(kept ${CMAKE_CURRENT_BINARY_DIR}/kept) # a test reads the PTX
  file(MAKE_DIRECTORY ${kept})
  # The same bits as on the host: no fused multiply-adds, and denormals kept. PTX serves later GPUs.
  add_custom_command(OUTPUT ${fatbin}
    COMMAND ${MESHCOMMS_NVCC} --fatbin -std=c++17 --fmad=false --ftz=false --prec-div=true
            -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90
            -gencode=arch=compute_100,code=sm_100 -gencode=arch=compute_100,code=compute_100
            $<$<BOOL:${MESHCOMMS_WERROR}>:--Werror=all-warnings>
            -I ${CMAKE_CURRENT_SOURCE_DIR}/private --keep --keep-dir ${kept}
            -o ${fatbin} ${CMAKE_CURRENT_SOURCE_DIR}/src/kernels/kernels.cu
    DEPENDS src/kernels/kernels.cu private/ncclx/elements.h ${logic}
    COMMAND_EXPAND_LISTS VERBATIM)
  set_source_files_properties(src/image.c PROPERTIES
    OBJECT_DEPENDS ${fatbin} COMPILE_DEFINITIONS NCCLX_FATBIN="${fatbin}")
endif()

# Only for the example and the tests.
set(toolkit HINTS ENV NCCL_HOME ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda)
find_path(MESHCOMMS_CUDA_INCLUDE cuda_runtime.h ${toolkit} PATH_SUFFIXES include)
find_path(MESHCOMMS_NCCL_INCLUDE nccl.h ${toolkit} PATH_SUFFIXES include)
find_library(MESHCOMMS_CUDA_FILE cudart ${toolkit} PATH_SUFFIXES lib64 lib)
find_library(MESHCOMMS_NCCL_FILE nccl ${toolkit} PATH_SUFFIXES lib64 lib)

meshcomms_library(ncclx FILE ncclx SYMBOLS symbols.map OBJECTS ncclx_objects)
meshcomms_install(ncclx PKG_CONFIG ncclx DESCRIPTION "Extensions to a stock NCCL")
