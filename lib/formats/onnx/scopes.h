/* The module that each op came from, as a dotted path: "encoder.layer.3.attention". */
#ifndef GIR_FORMATS_ONNX_SCOPES_H
#define GIR_FORMATS_ONNX_SCOPES_H

#include "formats/onnx/importer.h"

/* From a node's metadata or its name; NULL if neither tells. Interned in the context. */
const char *gir_onnx_stated_scope(const gir_onnx_node *n);
/* Gives a scope to every op that is copied and has none, from the names of weights. */
void gir_onnx_infer_scopes(gir_onnx_importer *im, const gir_onnx_fate *fates);

#endif
