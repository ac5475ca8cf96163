/* What every call shares: its arguments, the GIL, and its diagnostics. */
#include "extension.h"

library_call call_begin(void) {
  library_call call = {GIR_OK};
  call.diags = call_require(&call, gir_diags_new());
  call.locale = call_require(&call, newlocale(LC_ALL_MASK, "C", (locale_t)0));
  return call;
}

void *call_require(library_call *call, void *pointer) {
  if (!pointer) {
    PyErr_NoMemory();
    call->status = GIR_ERROR;
  }
  return pointer;
}

void call_leave_python(library_call *call) {
  call->thread = PyEval_SaveThread();
  call->previous_locale = uselocale(call->locale);
}

void call_enter_python(library_call *call) {
  uselocale(call->previous_locale);
  PyEval_RestoreThread(call->thread);
}

PyObject *keywords_from(const char *message) {
  char *spelled;
  return gir_spell_as_keywords(&spelled, message, NULL) == GIR_OK ? take_string(spelled)
                                                                  : PyErr_NoMemory();
}

static PyObject *diagnostics_from(const gir_diags *diags) {
  PyObject *list = PyList_New(0);
  gir_diagnostic d;
  for (size_t i = 0; list && gir_diags_at(&d, diags, i); i++)
    append_item(&list, Py_BuildValue("iNNnnN", (int)d.severity, keywords_from(d.message),
                                     string_from(d.file), (Py_ssize_t)d.line, (Py_ssize_t)d.column,
                                     string_from(d.detail)));
  return list;
}

PyObject *call_finish(library_call *call, PyObject *value) {
  PyObject *outcome = PyErr_Occurred()
                          ? NULL
                          : Py_BuildValue("iNO", (int)call->status, diagnostics_from(call->diags),
                                          value ? value : Py_None);
  Py_XDECREF(value);
  gir_diags_free(call->diags);
  if (call->locale)
    freelocale(call->locale);
  return outcome;
}

int parse_text(PyObject *object, void *out) {
  *(const char **)out = NULL;
  return object == Py_None || PyArg_Parse(object, "y", out);
}

int parse_subject(PyObject *object, void *out) {
  gir_subject *subject = out;
  Py_ssize_t size = 0;
  int is_parsed = PyArg_ParseTuple(object, "O&O&z#", parse_text, &subject->path, parse_text,
                                   &subject->joined_path, &subject->data, &size);
  subject->size = (size_t)size;
  return is_parsed;
}

bool next_setting(setting *at, library_call *call, PyObject *settings) {
  if (call->status != GIR_OK || at->index >= PyTuple_Size(settings))
    return false;
  if (!PyArg_ParseTuple(PyTuple_GetItem(settings, at->index++), "sO&", &at->name, parse_text,
                        &at->value))
    call->status = GIR_ERROR;
  return call->status == GIR_OK;
}

gir_bindings *bindings_from(library_call *call, PyObject *settings) {
  gir_bindings *dims = PyTuple_Size(settings) ? call_require(call, gir_bindings_new()) : NULL;
  for (setting at = {0}; next_setting(&at, call, settings);)
    call->status = gir_bindings_set_option(dims, at.name, at.value, call->diags);
  return dims;
}

PyObject *string_from(const char *text) {
  return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace")
              : Py_NewRef(Py_None);
}

PyObject *take_string(char *text) {
  PyObject *string = string_from(text);
  gir_string_free(text);
  return string;
}

void append_item(PyObject **list, PyObject *item) {
  if (!item || PyList_Append(*list, item) < 0)
    Py_CLEAR(*list);
  Py_XDECREF(item);
}
