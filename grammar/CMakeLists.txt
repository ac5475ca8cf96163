find_package(FLEX 2.6 REQUIRED)
find_package(BISON 3.6 REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR})
bison_target(parser parser.y ${generated}/parser.c DEFINES_FILE ${generated}/parser.h
             COMPILE_FLAGS "-Wall -Werror=conflicts-sr -Werror=conflicts-rr")
flex_target(scanner scanner.l ${generated}/scanner.c)
add_flex_bison_dependency(scanner parser)
# The generators' own code is not written to our warning flags.
set_source_files_properties(${BISON_parser_OUTPUT_SOURCE} ${FLEX_scanner_OUTPUTS} PROPERTIES
    COMPILE_OPTIONS "-Wno-conversion;-Wno-sign-conversion;-Wno-sign-compare;-Wno-unused-function;-Wno-missing-prototypes")

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(gir_grammar OBJECT ${sources} ${BISON_parser_OUTPUTS} ${FLEX_scanner_OUTPUTS})
set_target_properties(gir_grammar PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(gir_grammar PRIVATE ${generated} ${gir_SOURCE_DIR} ${gir_SOURCE_DIR}/lib
                                               ${gir_SOURCE_DIR}/lib/include)
target_sources(gir PRIVATE $<TARGET_OBJECTS:gir_grammar>)
