# Lays out the package in python/ of the build folder, as in a wheel, but out of links: so an edit
# to a Python source needs no build.
function(link_into folder)
  file(MAKE_DIRECTORY ${folder})
  foreach(original ${ARGN})
    get_filename_component(name ${original} NAME)
    file(CREATE_LINK ${original} ${folder}/${name} SYMBOLIC)
  endforeach()
endfunction()

file(GLOB_RECURSE earlier LIST_DIRECTORIES false ${package}/*)
foreach(entry ${earlier})
  if(IS_SYMLINK ${entry} AND NOT EXISTS ${entry})
    file(REMOVE ${entry})
  endif()
endforeach()

file(GLOB sources CONFIGURE_DEPENDS meshcomms/[a-z]* meshcomms/_[a-z]* meshcomms/__init__.py)
link_into(${package} ${sources} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
link_into(${PROJECT_BINARY_DIR}/python ${CMAKE_CURRENT_SOURCE_DIR}/_meshcomms_autoload)
link_into(${package}/include/meshcomms ${headers})

# So that torch finds the backend here too, as it does through pyproject.toml's entry points.
set(metadata ${PROJECT_BINARY_DIR}/python/meshcomms.dist-info)
file(WRITE ${metadata}/METADATA
     "Metadata-Version: 2.1\nName: meshcomms\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt
     "[torch.distributed.backends]\nmeshcomms = meshcomms.torch:register\n"
     "[torch.backends]\nmeshcomms = _meshcomms_autoload:autoload\n"
     "[torch.distributed.transports]\nmeshcomms = meshcomms.torch_transport:TorchTransport\n")
