# libFuzzer needs clang, whatever compiler builds the rest. So these rules compile the few sources
# that the targets need by themselves. ctest gives each a short run with a fixed seed; for a longer
# one, run build/tests/fuzz/NAME_fuzz with a folder for its corpus.
set(transport ${PROJECT_SOURCE_DIR}/transport)
file(GLOB library ${transport}/src/base/*.c ${transport}/src/core/*.c ${transport}/src/memory/*.c
     ${transport}/src/net/*.c ${transport}/src/cm/*.c ${transport}/src/providers/*.c
     ${transport}/src/providers/shm/*.c ${transport}/src/providers/tcp/*.c)
list(APPEND library ${transport}/src/providers/verbs/wire.c)
set(names address checkpoint delta handshake manifest remote channels frames verbs_packet)
set(runs 100000 10000 5000 100000 100000 100000 1500 20000 100000)

set(comms ${PROJECT_SOURCE_DIR}/comms)
set(manifest_sources leaves/util/error.c leaves/types/types.c leaves/sharding/box.c
    apps/shard/plan.c apps/shard/replicas.c leaves/sharding/sharding.c leaves/sharding/tiles.c
    apps/sync/manifest.c apps/sync/panels.c)
list(TRANSFORM manifest_sources PREPEND ${comms}/src/)

set(delta_sources leaves/util/error.c leaves/types/types.c leaves/sharding/box.c apps/shard/digest.c
    apps/sync/decode.c apps/sync/encode.c apps/sync/panels.c)
list(TRANSFORM delta_sources PREPEND ${comms}/src/)
set(delta_options mc_all_reduce mc_array_str mc_first_shard mc_stage_out mc_team_str)

set(checkpoint_sources catalog.c commit.c operation.c files.c find.c index_read.c json.c libraries.c
    load.c model.c open.c output.c paths.c safetensors.c scanner.c source.c steps.c verify.c)
list(TRANSFORM checkpoint_sources PREPEND apps/checkpoint/)
list(APPEND checkpoint_sources leaves/types/elements.c leaves/util/error.c leaves/types/signature.c
    leaves/types/types.c leaves/sharding/box.c apps/shard/listing.c apps/shard/team.c leaves/sharding/mesh.c
    apps/shard/plan.c apps/shard/replicas.c leaves/sharding/sharding.c leaves/sharding/tiles.c
    leaves/sharding/views.c)
list(TRANSFORM checkpoint_sources PREPEND ${comms}/src/)
set(manifest_options mc_comm_settings mc_host_of mc_rank mc_size)
set(checkpoint_options ${manifest_options} mc_agree mc_broadcast mc_cast mc_comm_fail mc_comm_name
    mc_comm_status mc_kernels_for
    mc_digest_box mc_digest_bytes mc_replica_share mc_stage_admit mc_stage_in mc_stage_out)
foreach(options manifest_options checkpoint_options delta_options)
  list(TRANSFORM ${options} REPLACE "(.+)" "-Wl,--defsym=\\1=never_called")
endforeach()
set(kept KEPT="${PROJECT_SOURCE_DIR}/tests/checkpoint")

# It needs UCX's headers, and stands in for UCX and the rest of the provider itself.
get_target_property(providers transport_objects COMPILE_DEFINITIONS)
if(RT_WITH_UCX IN_LIST providers)
  list(APPEND names ucx_link)
  list(APPEND runs 20000)
  set(ucx_link_sources ${transport}/src/providers/ucx/link.c ${transport}/src/providers/ucx/stream.c)
  set(ucx_link_options -Wl,--defsym=rt_connection_input=take_input)
  set(ucx_include ${UCX_INCLUDE_DIR})
endif()

# Never built: it only tells clang-tidy and editors how the targets compile.
list(TRANSFORM names APPEND _fuzz.c OUTPUT_VARIABLE targets)
add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${targets})
target_include_directories(fuzz_sources PRIVATE ${transport}/src ${comms}/include ${comms}/src)
target_include_directories(fuzz_sources SYSTEM PRIVATE ${ucx_include})
target_compile_definitions(fuzz_sources PRIVATE ${kept})
target_link_libraries(fuzz_sources PRIVATE transport_private)

find_program(MESHCOMMS_CLANG clang)
if(MESHCOMMS_CLANG)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/probe.c "int LLVMFuzzerTestOneInput(void) { return 0; }\n")
  execute_process(COMMAND ${MESHCOMMS_CLANG} -fsanitize=fuzzer,address probe.c -o probe
                  WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} RESULT_VARIABLE probe_result
                  OUTPUT_QUIET ERROR_QUIET)
endif()
if(NOT probe_result STREQUAL "0")
  add_test(NAME Fuzz.Targets
           COMMAND sh -c "echo 'fuzzing needs clang and libFuzzer (libclang-rt-dev)'; exit 77")
  set_tests_properties(Fuzz.Targets PROPERTIES LABELS fuzz SKIP_RETURN_CODE 77)
  return()
endif()

set(flags -std=c11 -O1 -gline-tables-only -D_GNU_SOURCE -DRT_WITH_TCP -DMESHCOMMS_VERSION=\"fuzz\"
    -I${transport}/include -I${transport}/private -I${transport}/src -I${comms}/include -I${comms}/src
    -D${kept} -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
if(ucx_include)
  list(APPEND flags -idirafter ${ucx_include})
endif()

if(POLICY CMP0116)
  cmake_policy(SET CMP0116 NEW)
endif()
function(fuzz_object source result)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
  string(MAKE_C_IDENTIFIER ${name} name)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  set(${result} ${object} PARENT_SCOPE)
  get_property(known DIRECTORY PROPERTY fuzz_objects)
  if(object IN_LIST known)
    return()
  endif()
  if(CMAKE_GENERATOR MATCHES Ninja OR CMAKE_VERSION VERSION_GREATER_EQUAL 3.20)
    set(headers DEPFILE ${object}.d)
  endif()
  add_custom_command(OUTPUT ${object} DEPENDS ${source} ${headers} VERBATIM
                     COMMAND ${MESHCOMMS_CLANG} ${flags} -MD -MF ${object}.d -c ${source} -o ${object})
  set_property(DIRECTORY APPEND PROPERTY fuzz_objects ${object})
endfunction()

foreach(source ${library})
  fuzz_object(${source} object)
  list(APPEND objects ${object})
endforeach()

# Older sanitizer runtimes crash at start-up under newer kernels' wider address randomisation.
execute_process(COMMAND setarch -R true RESULT_VARIABLE setarch_result OUTPUT_QUIET ERROR_QUIET)
if(setarch_result STREQUAL "0")
  set(launcher setarch -R)
endif()

foreach(name count IN ZIP_LISTS names runs)
  set(program ${PROJECT_BINARY_DIR}/tests/fuzz/${name}_fuzz)
  fuzz_object(${CMAKE_CURRENT_SOURCE_DIR}/${name}_fuzz.c own)
  foreach(source ${${name}_sources})
    fuzz_object(${source} object)
    list(APPEND own ${object})
  endforeach()
  add_custom_command(OUTPUT ${program} DEPENDS ${own} ${objects} VERBATIM
                     COMMAND ${MESHCOMMS_CLANG} ${flags} ${own} ${objects} ${${name}_options}
                             -o ${program})
  list(APPEND programs ${program})
  add_test(NAME Fuzz.${name}
           COMMAND ${launcher} ${program} -seed=1 -runs=${count} -max_len=8192 -verbosity=0)
  set_tests_properties(Fuzz.${name} PROPERTIES LABELS fuzz TIMEOUT 300)
endforeach()
add_custom_target(fuzzers ALL DEPENDS ${programs})
