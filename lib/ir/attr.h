/* The constant arguments of an op, and how a descriptor declares them. */
#ifndef GIR_IR_ATTR_H
#define GIR_IR_ATTR_H

#include "ir/dim.h"

typedef enum gir_attr_kind {
  GIR_ATTR_ABSENT,
  GIR_ATTR_BOOL,
  GIR_ATTR_DIM,
  GIR_ATTR_FLOAT,
  GIR_ATTR_WORD, /* Printed bare: tanh. */
  GIR_ATTR_STRING,
  GIR_ATTR_DIMS,
  GIR_ATTR_FLOATS,
  /* Only in a gir_attr_spec: */
  GIR_ATTR_INT,     /* A static DIM. */
  GIR_ATTR_INTS,    /* Static DIMS. */
  GIR_ATTR_ELEMENTS /* A number or a list of them, in the dtype of the op's result. */
} gir_attr_kind;

typedef struct gir_attr {
  const char *name;
  gir_attr_kind kind;
  uint32_t count; /* Of a list. */
  union {
    gir_dim dim; /* BOOL too. */
    double real;
    const char *string; /* WORD too. */
    const gir_dim *dims;
    const double *reals;
  };
} gir_attr;

/* A borrowed list. */
typedef struct gir_attrs {
  const gir_attr *items;
  size_t count;
} gir_attrs;

#define GIR_ATTRS(...)                                                                             \
  ((gir_attrs){(const gir_attr[]){__VA_ARGS__}, GIR_COUNT_OF(((const gir_attr[]){__VA_ARGS__}))})
#define GIR_NO_ATTRS ((gir_attrs){0})

/* These borrow their lists and strings; the builder copies them. */
static inline gir_attr gir_attr_bool(const char *name, bool value) {
  return (gir_attr){name, GIR_ATTR_BOOL, .dim = value};
}
static inline gir_attr gir_attr_dim(const char *name, gir_dim value) {
  return (gir_attr){name, GIR_ATTR_DIM, .dim = value};
}
static inline gir_attr gir_attr_float(const char *name, double value) {
  return (gir_attr){name, GIR_ATTR_FLOAT, .real = value};
}
static inline gir_attr gir_attr_word(const char *name, const char *value) {
  return (gir_attr){name, GIR_ATTR_WORD, .string = value};
}
static inline gir_attr gir_attr_string(const char *name, const char *value) {
  return (gir_attr){name, GIR_ATTR_STRING, .string = value};
}
static inline gir_attr gir_attr_dims(const char *name, gir_dims value) {
  return (gir_attr){name, GIR_ATTR_DIMS, (uint32_t)value.count, .dims = value.items};
}
static inline gir_attr gir_attr_floats(const char *name, const double *values, size_t count) {
  return (gir_attr){name, GIR_ATTR_FLOATS, (uint32_t)count, .reals = values};
}

/* The dims in a DIM or DIMS attribute; none for other kinds. */
gir_dims gir_attr_dim_list(const gir_attr *attr);
/* NULL if there is none, or it is ABSENT. */
const gir_attr *gir_attrs_find(gir_attrs attrs, const char *name);

typedef enum gir_attr_use {
  GIR_DEFAULTED, /* Printed only where it differs from its default. */
  GIR_SHOWN,     /* Has a default too, but is always printed. */
  GIR_REQUIRED,
  GIR_OPTIONAL /* ABSENT unless given. */
} gir_attr_use;

enum { GIR_MAX_DECLARED_ATTRS = 16 };

/* A descriptor's list of these ends with a zeroed one. */
typedef struct gir_attr_spec {
  const char *name;
  gir_attr_kind kind;
  gir_attr_use use;
  double initial;    /* The default of a number or bool. A list's default is empty. */
  const char *words; /* A WORD's choices, the default first: "none|tanh". NULL allows any. */
} gir_attr_spec;

gir_text gir_attr_default_word(const gir_attr_spec *spec);
bool gir_attr_is_default(const gir_attr *attr, const gir_attr_spec *spec);

#endif
