add_executable(meshcomms-checkpoint bar.c main.c ../trace/text.c)
target_compile_definitions(meshcomms-checkpoint PRIVATE MESHCOMMS_VERSION="${PROJECT_VERSION}"
                           PROGRAM="meshcomms-checkpoint")
target_include_directories(meshcomms-checkpoint PRIVATE .. ../../src)
target_link_libraries(meshcomms-checkpoint PRIVATE meshcomms::comms transport_private)
install(TARGETS meshcomms-checkpoint)
