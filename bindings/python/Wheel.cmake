# What a wheel holds besides the Python sources: the install component "python".
install(TARGETS python_native DESTINATION meshcomms COMPONENT python)
install(PROGRAMS $<TARGET_FILE:jax_abi> DESTINATION meshcomms/lib COMPONENT python)
foreach(library ${libraries})
  get_target_property(name ${library} OUTPUT_NAME)
  get_target_property(major ${library} SOVERSION)
  set(soname lib${name}.so.${major})
  install(PROGRAMS $<TARGET_FILE:${library}> RENAME ${soname}
          DESTINATION meshcomms/lib COMPONENT python)
  # A wheel holds no links, and a second copy could be loaded too. A linker script serves -l.
  set(script ${CMAKE_CURRENT_BINARY_DIR}/lib${name}.so)
  file(WRITE ${script} "INPUT(${soname})\n")
  install(FILES ${script} DESTINATION meshcomms/lib COMPONENT python)
endforeach()
install(FILES ${headers} DESTINATION meshcomms/include/meshcomms COMPONENT python)

# The launcher loads none of our libraries, so it goes on the PATH as it is.
install(PROGRAMS $<TARGET_FILE:meshcomms-run> DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
foreach(tool ${tools})
  install(PROGRAMS $<TARGET_FILE:${tool}> DESTINATION meshcomms/bin COMPONENT python)
  configure_file(tool.py.in ${tool} @ONLY)
  install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/${tool}
          DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
endforeach()
