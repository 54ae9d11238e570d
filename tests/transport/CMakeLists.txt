meshcomms_test(transport_test LABEL transport
  SOURCES basics_test.cpp channels_test.cpp faults_test.cpp harness.cpp memory_test.cpp messages_test.cpp
          one_sided_test.cpp shm_test.cpp network_test.cpp tcp_test.cpp
          ucx_test.cpp ${PROJECT_SOURCE_DIR}/transport/src/providers/ucx/fabric.c
  LIBRARIES meshcomms::transport transport_private)
target_include_directories(transport_test PRIVATE ${PROJECT_SOURCE_DIR}/transport/src)
# It fills and checks every buffer.
set_source_files_properties(harness.cpp PROPERTIES COMPILE_OPTIONS -O1)

set(verbs ${PROJECT_SOURCE_DIR}/transport/src/providers/verbs)
meshcomms_test(verbs_logic_test LABEL transport
  SOURCES verbs_logic_test.cpp ${verbs}/choice.c ${verbs}/wire.c LIBRARIES transport_private)
target_include_directories(verbs_logic_test PRIVATE ${PROJECT_SOURCE_DIR}/transport/src)

get_target_property(providers transport_objects COMPILE_DEFINITIONS)
if(RT_WITH_VERBS IN_LIST providers)
  meshcomms_guest_test(verbs_conformance TARGET transport_test FILTER */verbs_*)
  # Linked statically, to reach the tables of libibverbs' and UCX's functions.
  meshcomms_test(verbs_test LABEL transport SOURCES harness.cpp verbs_spy.cpp verbs_test.cpp
    LIBRARIES meshcomms::transport_static transport_private)
  target_include_directories(verbs_test PRIVATE ${PROJECT_SOURCE_DIR}/transport/src)
  target_include_directories(verbs_test SYSTEM PRIVATE ${MESHCOMMS_VERBS_INCLUDE_DIR})
  if(RT_WITH_UCX IN_LIST providers)
    target_compile_definitions(verbs_test PRIVATE RT_WITH_UCX)
    target_include_directories(verbs_test SYSTEM PRIVATE ${UCX_INCLUDE_DIR})
  endif()
  target_compile_definitions(verbs_test PRIVATE INFO_PATH="$<TARGET_FILE:meshcomms-info>")
  add_dependencies(verbs_test meshcomms-info)
  # Each has a list of providers of its own.
  foreach(name with_verbs without_verbs)
    add_executable(${name} verbs_fallback.c ${verbs}/../providers.c)
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/transport/src)
    target_compile_definitions(${name} PRIVATE RT_WITH_TCP RT_$<UPPER_CASE:${name}>)
    target_link_libraries(${name} PRIVATE meshcomms::transport_static transport_private)
    target_compile_definitions(verbs_test PRIVATE $<UPPER_CASE:${name}>="$<TARGET_FILE:${name}>")
    add_dependencies(verbs_test ${name})
  endforeach()
  meshcomms_guest_test(verbs_faults TARGET verbs_test FILTER Guest/Verbs.*)
endif()

if(RT_WITH_UCX IN_LIST providers)
  # Starting UCX takes seconds in the guest, so it gets one case of each kind.
  set(cases Guest/UcxNic.* Over/UcxPath.*)
  foreach(case BatchesMove AStaleKey Permissions MessagesCross NotificationsFollow AReadFromAStopped)
    list(APPEND cases *.${case}*/ucx_processes_private)
  endforeach()
  foreach(case ChannelsCarry ClosingAChannel ARendezvousIsCounted)
    list(APPEND cases *.${case}*/ucx_processes_*)
  endforeach()
  list(JOIN cases : cases)
  # UCX's own rendezvous is used only without a locked-memory limit.
  meshcomms_guest_test(ucx_over_verbs TARGET transport_test FILTER ${cases}
    ENVIRONMENT UCX_TLS=rc,ud UCX_NET_DEVICES=rxe0:1 UCX_UD_VERBS_ETH_DGID_CHECK=n
                prlimit --memlock=unlimited)
  # Left to itself, UCX prefers shared memory.
  add_test(NAME ucx_over_tcp COMMAND transport_test --gtest_filter=*/ucx_processes_private)
  set_tests_properties(ucx_over_tcp PROPERTIES LABELS transport TIMEOUT 600 ENVIRONMENT UCX_TLS=tcp)
endif()
