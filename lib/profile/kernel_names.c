/* An op's record leaves out some things that the names of its kernels show. */
#include "profile/calls.h"
#include "support/text.h"

bool gir_kernel_name_has(const char *name, const char *const *parts) {
  for (; *parts; parts++)
    if (strstr(name, *parts))
      return true;
  return false;
}

/* For a kernel on f32. CUTLASS names the tensor cores' instruction, and cuBLAS has only such
 * kernels under the name nvjet. */
bool gir_names_tf32_kernel(const char *name) {
  return GIR_KERNEL_NAME_HAS(name, "tf32", "tensorop", "s1688", "nvjet", "_xf32");
}

/* A narrow kernel names float too, as the type of its arithmetic. */
gir_dtype gir_dtype_in_kernel_name(const char *name) {
  if (GIR_KERNEL_NAME_HAS(name, "BFloat16", "bfloat16", "bf16"))
    return GIR_BF16;
  if (GIR_KERNEL_NAME_HAS(name, "Half", "half", "f16", "fp16", "h884", "h1688", "h16816", "hgemm",
                          "OpaqueType<2"))
    return GIR_F16;
  if (GIR_KERNEL_NAME_HAS(name, "OpaqueType<1"))
    return GIR_U8;
  bool is_wide = GIR_KERNEL_NAME_HAS(name, "OpaqueType<8", "<long", "<double");
  return is_wide && !strstr(name, "<float") ? GIR_I64 : GIR_F32;
}

gir_text gir_plain_kernel_name(const char *name) {
  static const char unnamed[] = "(anonymous namespace)";
  const char *start = name, *end = name;
  for (; *end && *end != '<' && (*end != '(' || gir_after_prefix(end, unnamed)); end++) {
    end += *end == '(' ? strlen(unnamed) - 1 : 0;
    if (*end == ':' || (*end == ' ' && end[1] != '('))
      start = end + 1;
  }
  return (gir_text){start, (size_t)(end - start)};
}

bool gir_is_transfer(const gir_trace *trace, const gir_activity *activity) {
  return activity->kind == GIR_ACTIVITY_COPY &&
         GIR_KERNEL_NAME_HAS(gir_trace_name(trace, activity->name), "HtoD", "DtoH", "HtoH", "PtoP",
                             "HostTo", "ToHost");
}
