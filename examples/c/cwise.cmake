# cwise_add_model(NAME MODEL [FLAG...]) makes the library NAME, with the header NAME.h, for the platform that CMake
# is building for. The flags go to `cwise compile`. Set CWISE if the program is not on the PATH.
find_program(CWISE cwise REQUIRED)

function(cwise_add_model name model)
  get_filename_component(model "${model}" ABSOLUTE)
  string(TOLOWER "${CMAKE_SYSTEM_PROCESSOR}-${CMAKE_SYSTEM_NAME}" target)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/cwise")
  add_custom_command(
    OUTPUT "${folder}/${name}.o" "${folder}/${name}.h"
    COMMAND "${CWISE}" compile "${model}" --target ${target} -o "${folder}/${name}" ${ARGN}
    DEPENDS "${model}" "${CWISE}"
    VERBATIM)
  add_library(${name} STATIC "${folder}/${name}.o" "${folder}/${name}.h")
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${name} INTERFACE "${folder}")
endfunction()
