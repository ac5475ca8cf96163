#include "cost/model/family.h"

extern const gir_family gir_collective_family;
extern const gir_family gir_matmul_family, gir_conv_family, gir_elementwise_family;
extern const gir_family gir_attention_family, gir_softmax_family, gir_layer_norm_family,
    gir_rms_norm_family, gir_recurrence_family;
extern const gir_family gir_tensor_conv_family, gir_depthwise_family, gir_image_family;

const gir_family *const gir_families[GIR_FAMILY_COUNT] = {
    [GIR_FAMILY_COLLECTIVE] = &gir_collective_family,
    [GIR_FAMILY_MATMUL] = &gir_matmul_family,
    [GIR_FAMILY_CONV] = &gir_conv_family,
    [GIR_FAMILY_ATTENTION] = &gir_attention_family,
    [GIR_FAMILY_SOFTMAX] = &gir_softmax_family,
    [GIR_FAMILY_LAYER_NORM] = &gir_layer_norm_family,
    [GIR_FAMILY_RMS_NORM] = &gir_rms_norm_family,
    [GIR_FAMILY_ELEMENTWISE] = &gir_elementwise_family,
    [GIR_FAMILY_RECURRENCE] = &gir_recurrence_family,
    [GIR_FAMILY_TENSOR_CONV] = &gir_tensor_conv_family,
    [GIR_FAMILY_DEPTHWISE] = &gir_depthwise_family,
    [GIR_FAMILY_IMAGE] = &gir_image_family,
};
