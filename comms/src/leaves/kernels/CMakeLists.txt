add_library(comms_kernels OBJECT float_mode.c kernels.c portable.c)
target_include_directories(comms_kernels PUBLIC . ${PROJECT_SOURCE_DIR}/comms/include)
target_link_libraries(comms_kernels PUBLIC transport_private)

# The kernels rely on inlining and constant folding, so they are optimised in every build type.
# Tracking variables through all that inlining would double the compile time.
target_compile_options(comms_kernels PRIVATE -O2 -g1)
if(MESHCOMMS_SANITIZE MATCHES "address")
  # Scope checks pin every inlined vector to the stack, which doubles it again.
  target_compile_options(comms_kernels PRIVATE -O1 -fno-sanitize-address-use-after-scope)
endif()

# They take longer to compile than anything else, so test builds that do not need them go without.
option(MESHCOMMS_BUILD_AVX "Compile the AVX2 and AVX-512 kernels, on x86-64" ON)
if(MESHCOMMS_BUILD_AVX AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set_source_files_properties(kernels.c PROPERTIES COMPILE_DEFINITIONS MC_WITH_AVX)
  target_sources(comms_kernels PRIVATE avx2.c avx512.c)
  set_source_files_properties(avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c;-mprfchw")
  set_source_files_properties(avx512.c PROPERTIES
    COMPILE_OPTIONS "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mprfchw")
endif()
