/* gir._library passes Python's values to the C API and back. ../gir/_library.pyi lists its
 * functions.
 *
 * A call that can fail returns (status, diagnostics, value), and the package raises the exception.
 */
#ifndef GIR_PYTHON_EXTENSION_H
#define GIR_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <gir/gir.h>

#include <locale.h>

/* The state of one call into the library. */
typedef struct library_call {
  gir_status status;
  gir_diags *diags;
  PyThreadState *thread;
  locale_t locale, previous_locale;
} library_call;

library_call call_begin(void);
/* Marks the call as failed, with a MemoryError, if `pointer` is NULL. Returns the pointer. */
void *call_require(library_call *call, void *pointer);
/* Between these two, other threads run, and numbers are read and printed as in the tools. */
void call_leave_python(library_call *call);
void call_enter_python(library_call *call);
/* Takes `value`, where NULL stands for None. Returns NULL if a Python exception is set. */
PyObject *call_finish(library_call *call, PyObject *value);

/* Runs a function of the library outside Python, unless the call has failed already. */
#define CALL_RUN(call, expression)                                                                 \
  do {                                                                                             \
    if ((call)->status == GIR_OK) {                                                                \
      call_leave_python(call);                                                                     \
      (call)->status = (expression);                                                               \
      call_enter_python(call);                                                                     \
    }                                                                                              \
  } while (0)

/* These two are converters for "O&". The first takes bytes or None, and borrows the text. The
 * second takes a tuple of a path, a joined path and data, each of which may be None. */
int parse_text(PyObject *object, void *out);
int parse_subject(PyObject *object, void *out);

/* Steps through a tuple of (name, value) pairs, until they end or the call fails. */
typedef struct setting {
  Py_ssize_t index;
  const char *name, *value;
} setting;
bool next_setting(setting *at, library_call *call, PyObject *settings);
/* Returns NULL if there are no settings. */
gir_bindings *bindings_from(library_call *call, PyObject *settings);

/* Bytes that are not UTF-8, as in a file's name, become escapes. NULL becomes None. */
PyObject *string_from(const char *text);
/* The same for a string of the library's, which this frees. */
PyObject *take_string(char *text);
/* The same for a message, whose flags become keyword arguments. */
PyObject *keywords_from(const char *message);
/* Takes `item`, which may be NULL after an error. A failure replaces the list with NULL. */
void append_item(PyObject **list, PyObject *item);

PyObject *library_analyze_cost(PyObject *module, PyObject *arguments);
PyObject *library_analyze_memory(PyObject *module, PyObject *arguments);
PyObject *library_print(PyObject *module, PyObject *arguments);
PyObject *library_write(PyObject *module, PyObject *arguments);
PyObject *library_check_budget(PyObject *module, PyObject *capsule);
PyObject *library_optimize(PyObject *module, PyObject *arguments);
PyObject *library_run(PyObject *module, PyObject *arguments);

#endif
