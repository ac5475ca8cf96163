/* What the parts of the .pt2 importer share. It replays the program's nodes into a draft, and then
 * copies the part of the draft that the outputs need. Errors go through the draft's builder. */
#ifndef GIR_FORMATS_PT2_IMPORTER_H
#define GIR_FORMATS_PT2_IMPORTER_H

#include "formats/aten/aten.h"
#include "formats/pt2/archive.h"
#include "ops/shaping.h"
#include "support/words.h"

/* A tensor of the program, whose elements in-place ops may change. */
typedef struct gir_pt2_tensor {
  uint32_t storage;
  gir_value base;  /* What the storage held when this was last read. */
  gir_value value; /* `base` itself, or a view of it. */
} gir_pt2_tensor;

typedef enum gir_pt2_sort {
  GIR_PT2_TENSOR,
  GIR_PT2_INTEGER,
  GIR_PT2_BOOL,
  GIR_PT2_FLOAT,
  GIR_PT2_SORT_COUNT
} gir_pt2_sort;

/* What a name of the program stands for. Symbolic floats and bools are scalar tensors. */
typedef struct gir_pt2_slot {
  const char *name;
  const gir_json *meta; /* A tensor's type and strides, or a number's expression. */
  gir_pt2_sort sort;
  bool is_complex, is_defined;
  gir_dim integer; /* GIR_DIM_NONE until it is read. */
  gir_pt2_tensor tensor;
} gir_pt2_slot;

/* The names of one graph. A higher-order op's graphs have their own. */
typedef struct gir_pt2_frame {
  const gir_json *graph;
  gir_interner names;
  gir_pt2_slot *slots; /* By name id. */
  gir_pt2_slot unknown;
} gir_pt2_frame;

/* A node's target, worked out once. */
typedef struct gir_pt2_target {
  const char *name, *overload; /* As in a gir_aten_call. */
  const gir_aten_rule *rule;
  bool is_in_place;
} gir_pt2_target;

typedef struct gir_pt2_importer {
  gir_pt2_archive *archive;
  gir_builder b;
  gir_arena arena;
  gir_pt2_frame *frame;
  GIR_VEC(gir_value) storages; /* What each holds now. The first are those of the inputs. */
  GIR_VEC(gir_value) effects;  /* Opaque ops that are there for what else they do. */
  gir_interner expression_texts, target_names, input_names;
  GIR_VEC(gir_dim) expressions;             /* By text id. */
  GIR_VEC(gir_pt2_target) targets;          /* By name id. */
  GIR_VEC(gir_pt2_tensor) inputs;           /* By name id. */
  GIR_VEC(struct gir_pt2_pattern) patterns; /* By value, as far as a mask has needed them. */
} gir_pt2_importer;

static inline bool gir_pt2_ok(const gir_pt2_importer *im) { return im->b.status == GIR_OK; }
/* Zeroed. NULL after any failure. */
void *gir_pt2_alloc(gir_pt2_importer *im, size_t count, size_t size);
#define GIR_PT2_NEW(im, type, count) ((type *)gir_pt2_alloc(im, count, sizeof(type)))
/* A name of the context, or "" after a failure. */
const char *gir_pt2_intern(gir_pt2_importer *im, const char *text);
/* Errors then name this part of the program. */
void gir_pt2_point_at(gir_pt2_importer *im, const char *kind, const char *name);

/* The schema's unions are objects of one member, whose key is the kind. */
static inline const gir_json *gir_pt2_choice(const gir_json *value) {
  return gir_json_item(value, 0);
}
static inline bool gir_pt2_is(const gir_json *choice, const char *kind) {
  return strcmp(choice->key, kind) == 0;
}

/* dims.c */
void gir_pt2_assume_ranges(gir_pt2_importer *im);
/* Of a SymInt. */
gir_dim gir_pt2_dim(gir_pt2_importer *im, const gir_json *size);
/* Of a TensorMeta. A complex tensor is a real one with a further axis of 2. */
const gir_type *gir_pt2_type(gir_pt2_importer *im, const gir_json *meta);
bool gir_pt2_is_complex(const gir_json *meta);
/* Gives the symbols in the inputs' shapes names that people would use. */
void gir_pt2_name_symbols(gir_pt2_importer *im, const gir_json *const *metas,
                          const gir_value *inputs, size_t count);

/* storages.c */
gir_pt2_tensor gir_pt2_new_tensor(gir_pt2_importer *im, gir_value value);
gir_value gir_pt2_read(gir_pt2_importer *im, gir_pt2_tensor *tensor);
void gir_pt2_write(gir_pt2_importer *im, gir_pt2_tensor *tensor, gir_value value);
/* Whether the tensor of that TensorMeta starts its storage, and has its elements in order. */
bool gir_pt2_is_row_major(const gir_json *meta);
/* The result of a view op on a tensor that has just been read. It shares that one's storage if
 * PyTorch's does. */
gir_pt2_tensor gir_pt2_view(gir_pt2_importer *im, const gir_pt2_slot *source, const char *op,
                            const gir_json *meta, gir_value value);

/* arguments.c. Leave a frame even after a failure. */
void gir_pt2_enter(gir_pt2_importer *im, gir_pt2_frame *frame, const gir_json *graph);
void gir_pt2_leave(gir_pt2_importer *im, gir_pt2_frame *frame, gir_pt2_frame *outer);
/* What a reference to a tensor or a symbolic number names. Never NULL. */
gir_pt2_slot *gir_pt2_slot_of(gir_pt2_importer *im, const gir_json *reference);
/* Fails if nothing has defined it yet. */
gir_value gir_pt2_value(gir_pt2_importer *im, gir_pt2_slot *slot);
void gir_pt2_define(gir_pt2_importer *im, gir_pt2_slot *slot, gir_pt2_tensor tensor);
/* Of the schema's Argument. */
gir_aten_argument gir_pt2_argument(gir_pt2_importer *im, const gir_json *argument);

typedef GIR_VEC(gir_pt2_slot *) gir_pt2_slots;
/* Adds each tensor that an Argument names, and each symbolic float or bool. */
void gir_pt2_list_tensors(gir_pt2_slots *out, gir_pt2_importer *im, const gir_json *argument);

/* nodes.c: replays the nodes of the frame's graph. */
void gir_pt2_walk(gir_pt2_importer *im);

/* complex.c: as gir_aten_lower, for a call with a complex operand or result. */
bool gir_pt2_lower_complex(gir_value *results, gir_builder *b, const gir_aten_call *call,
                           bool is_all_complex);

/* masks.c: turns the arguments of an attention in transformers into those that it has when it is
 * not being exported. Gives their count, and needs room for one more. */
size_t gir_pt2_read_mask(gir_pt2_importer *im, gir_aten_argument *arguments, size_t count);

/* signature.c */
void gir_pt2_add_inputs(gir_pt2_importer *im);
void gir_pt2_add_outputs(gir_pt2_importer *im);

/* ties.c: by input, whether it is another name of a param that is read. NULL after a failure. */
const bool *gir_pt2_find_tied(gir_pt2_importer *im);

/* generation.c: `b` holds the finished graph. */
void gir_pt2_mark_generation(gir_builder *b, gir_pt2_importer *im);

/* finish.c */
gir_status gir_pt2_finish(gir_graph **out, gir_pt2_importer *im);

#endif
