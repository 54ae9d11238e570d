# Build rules for every meshcomms library. They live here so that transport builds alone.
include_guard(GLOBAL)
include(GNUInstallDirs)

option(MESHCOMMS_WERROR "Treat warnings as errors" OFF)
set(MESHCOMMS_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH "$ORIGIN;$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")

find_package(Threads REQUIRED)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-ffp-contract=off>"
  "$<$<COMPILE_LANGUAGE:C>:-Wshadow;-Wstrict-prototypes;-Wmissing-prototypes;-Wvla>"
  "$<$<COMPILE_LANGUAGE:C>:-fno-semantic-interposition;-fno-plt>")
if(MESHCOMMS_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Werror>)
endif()
if(MESHCOMMS_SANITIZE)
  add_compile_options(-fsanitize=${MESHCOMMS_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${MESHCOMMS_SANITIZE})
  # GCC warns at each fence that ThreadSanitizer ignores it; ours order accesses between processes.
  add_compile_options($<$<COMPILE_LANG_AND_ID:C,GNU>:-Wno-tsan>)
endif()

# Makes meshcomms::NAME (shared) and meshcomms::NAME_static from the same object libraries.
# SYMBOLS is the version script that lists what the shared library exports.
function(meshcomms_library name)
  cmake_parse_arguments(ARG "" "FILE;SYMBOLS" "OBJECTS" ${ARGN})
  list(TRANSFORM ARG_OBJECTS REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>")
  add_library(${name} SHARED ${ARG_OBJECTS})
  add_library(${name}_static STATIC ${ARG_OBJECTS})
  foreach(target ${name} ${name}_static)
    add_library(meshcomms::${target} ALIAS ${target})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${ARG_FILE})
    target_include_directories(${target} PUBLIC
      $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
      $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
  endforeach()
  # Private symbols carry the release in their version, so the loader refuses a mix of releases.
  set(symbols ${CMAKE_CURRENT_BINARY_DIR}/symbols.map)
  configure_file(${ARG_SYMBOLS} ${symbols} @ONLY)
  set_target_properties(${name} PROPERTIES
    VERSION ${MESHCOMMS_VERSION} SOVERSION 0 LINK_DEPENDS ${symbols})
  # nodelete: fork handlers and threads must never point into an unloaded library.
  target_link_options(${name} PRIVATE
    LINKER:--version-script=${symbols} LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
endfunction()
