/* The module itself, and the library's tables. */
#include "extension.h"

static PyObject *options_from(bool (*option_at)(gir_option *, size_t)) {
  static const char *const kinds[] = {
      [GIR_OPTION_FLAG] = "flag",     [GIR_OPTION_INTEGER] = "integer",
      [GIR_OPTION_NUMBER] = "number", [GIR_OPTION_CHOICE] = "choice",
      [GIR_OPTION_TEXT] = "text",     [GIR_OPTION_LIST] = "list",
      [GIR_OPTION_PAIRS] = "pairs"};
  PyObject *list = PyList_New(0);
  gir_option o;
  for (size_t i = 0; list && option_at(&o, i); i++)
    append_item(&list,
                Py_BuildValue("sszNN", o.name, kinds[o.type], o.argument, keywords_from(o.help),
                              keywords_from(o.section ? o.section : "")));
  return list;
}

static PyObject *library_options(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  return Py_BuildValue("{sNsNsNsN}", "dims", options_from(gir_bindings_option_at), "cost",
                       options_from(gir_cost_option_at), "memory",
                       options_from(gir_memory_option_at), "pipeline",
                       options_from(gir_pipeline_option_at));
}

static PyObject *library_passes(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  PyObject *list = PyList_New(0);
  for (size_t i = 0; list && gir_pass_name(i); i++)
    append_item(&list, Py_BuildValue("ss", gir_pass_name(i), gir_pass_summary(i)));
  return list;
}

static PyObject *library_devices(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  library_call call = call_begin();
  char *json = NULL;
  CALL_RUN(&call, gir_list_devices_json(&json, call.diags));
  return call_finish(&call, take_string(json));
}

static PyObject *library_version(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  return string_from(gir_version());
}

static PyMethodDef methods[] = {
    {"options", library_options, METH_NOARGS},
    {"passes", library_passes, METH_NOARGS},
    {"devices", library_devices, METH_NOARGS},
    {"version", library_version, METH_NOARGS},
    {"analyze_cost", library_analyze_cost, METH_VARARGS},
    {"analyze_memory", library_analyze_memory, METH_VARARGS},
    {"print", library_print, METH_VARARGS},
    {"write", library_write, METH_VARARGS},
    {"check_budget", library_check_budget, METH_O},
    {"optimize", library_optimize, METH_VARARGS},
    {"run", library_run, METH_VARARGS},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "gir._library", .m_methods = methods};

PyMODINIT_FUNC PyInit__library(void);
PyMODINIT_FUNC PyInit__library(void) { return PyModuleDef_Init(&definition); }
