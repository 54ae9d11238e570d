# A user's project, which knows only the installed package.
cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES C)

find_package(meshcomms ${WANTED_VERSION} REQUIRED)

add_executable(shared all_reduce.c)
target_link_libraries(shared PRIVATE meshcomms::comms)
add_executable(static all_reduce.c)
target_link_libraries(static PRIVATE meshcomms::comms_static)
add_executable(transport_only transport_only.c)
target_link_libraries(transport_only PRIVATE meshcomms::transport)
add_executable(ncclx_only ncclx_only.c)
target_link_libraries(ncclx_only PRIVATE meshcomms::ncclx)
