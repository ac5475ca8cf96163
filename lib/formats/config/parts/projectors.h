/* What each wrapper has between its vision tower and its language model. */
#ifndef GIR_FORMATS_CONFIG_PARTS_PROJECTORS_H
#define GIR_FORMATS_CONFIG_PARTS_PROJECTORS_H

#include "formats/config/media.h"

gir_projector gir_project_llava, gir_project_mistral3, gir_project_gemma3, gir_project_internvl,
    gir_project_idefics3, gir_project_qwen, gir_project_llama4, gir_project_kimi, gir_project_step,
    gir_project_glm, gir_project_minimax;

#endif
