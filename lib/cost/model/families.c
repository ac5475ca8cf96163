#include "cost/model/family.h"

#include "cost/model/rates.h"

extern const gir_family gir_collective_family;
extern const gir_family gir_matmul_family, gir_conv_family, gir_elementwise_family;
extern const gir_family gir_attention_family, gir_softmax_family, gir_layer_norm_family,
    gir_rms_norm_family, gir_recurrence_family;
extern const gir_family gir_tensor_conv_family, gir_depthwise_family, gir_image_family;
extern const gir_family gir_sdpa_flash_family, gir_sdpa_efficient_family, gir_sdpa_cudnn_family,
    gir_step_family;
extern const gir_family gir_scaled_matmul_family, gir_experts_family, gir_exchange_family,
    gir_short_conv_family, gir_latent_family, gir_peer_reduce_family;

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
    [GIR_FAMILY_SDPA_FLASH] = &gir_sdpa_flash_family,
    [GIR_FAMILY_SDPA_EFFICIENT] = &gir_sdpa_efficient_family,
    [GIR_FAMILY_SDPA_CUDNN] = &gir_sdpa_cudnn_family,
    [GIR_FAMILY_SCALED_MATMUL] = &gir_scaled_matmul_family,
    [GIR_FAMILY_EXPERTS] = &gir_experts_family,
    [GIR_FAMILY_EXCHANGE] = &gir_exchange_family,
    [GIR_FAMILY_SHORT_CONV] = &gir_short_conv_family,
    [GIR_FAMILY_LATENT] = &gir_latent_family,
    [GIR_FAMILY_PEER_REDUCE] = &gir_peer_reduce_family,
    [GIR_FAMILY_STEP] = &gir_step_family,
};

gir_family_id gir_formula_of(const gir_kernel *kernel, const gir_gpu *gpu, bool tf32) {
  if (kernel->family == GIR_FAMILY_CONV && gir_nvidia_version(gpu) >= GIR_AMPERE &&
      gir_product_unit(gpu, kernel->dtype, tf32).is_tensor_core)
    return GIR_FAMILY_TENSOR_CONV;
  /* PyTorch's RMS norm is its layer norm without the mean. Only a server's is another kernel. */
  if (kernel->family == GIR_FAMILY_RMS_NORM &&
      (kernel->library != GIR_LIBRARY_SERVING || kernel->rows.inputs > 1))
    return GIR_FAMILY_LAYER_NORM;
  if (kernel->family == GIR_FAMILY_COLLECTIVE && gir_reduces_among_peers(kernel, gpu))
    return GIR_FAMILY_PEER_REDUCE;
  if (kernel->family != GIR_FAMILY_ATTENTION)
    return kernel->family;
  switch (kernel->library) {
  case GIR_LIBRARY_CUDNN:
    return gir_cudnn_has_own_attention(gpu) ? GIR_FAMILY_SDPA_CUDNN : GIR_FAMILY_SDPA_FLASH;
  case GIR_LIBRARY_FLASH:
  case GIR_LIBRARY_TRITON:
    return GIR_FAMILY_SDPA_FLASH;
  case GIR_LIBRARY_EFFICIENT:
    return GIR_FAMILY_SDPA_EFFICIENT;
  case GIR_LIBRARY_DEFAULT:
  case GIR_LIBRARY_SERVING:
  case GIR_LIBRARY_VLLM:
  case GIR_LIBRARY_SGLANG:
  case GIR_LIBRARY_TRTLLM:
    break;
  }
  return kernel->attention.key_width > kernel->attention.value_width ? GIR_FAMILY_LATENT
                                                                     : GIR_FAMILY_ATTENTION;
}
