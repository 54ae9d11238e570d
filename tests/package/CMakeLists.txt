if(MESHCOMMS_SANITIZE)
  return() # a user's plain compiler cannot link sanitized libraries
endif()

# Never built here: it gives clang-tidy the flags for these files.
add_library(package_consumer OBJECT EXCLUDE_FROM_ALL
  consumer/ncclx_only.c consumer/transport_only.c)
target_link_libraries(package_consumer PRIVATE meshcomms::transport)
target_include_directories(package_consumer PRIVATE ${PROJECT_SOURCE_DIR}/ncclx/include)

set(environment
  SOURCE=${PROJECT_SOURCE_DIR} BUILD=${PROJECT_BINARY_DIR} LIBDIR=${CMAKE_INSTALL_LIBDIR}
  VERSION=${PROJECT_VERSION} CMAKE=${CMAKE_COMMAND} "CMAKE_GENERATOR=${CMAKE_GENERATOR}"
  CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER})

# Each function of the script whose name starts with a capital is a test.
set(script ${CMAKE_CURRENT_SOURCE_DIR}/package_test.sh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
file(STRINGS ${script} claims REGEX "^[A-Z][A-Za-z]+\\(\\) {$")
list(TRANSFORM claims REPLACE "\\(.*" "")
foreach(claim ${claims})
  set(command ${script} ${claim})
  if(claim MATCHES "Wheel") # another whole build
    list(PREPEND command ${only_in_full})
  endif()
  add_test(NAME Package.${claim} COMMAND ${command})
  set_tests_properties(Package.${claim} PROPERTIES
    LABELS package TIMEOUT 600 COST 5 SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
endforeach()
