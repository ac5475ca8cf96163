/* What the four tools do, and the reports on a result, which Python holds in a capsule. */
#include "extension.h"

static const char capsule_name[] = "gir_result";

static gir_result *result_in(PyObject *capsule) {
  return PyCapsule_GetPointer(capsule, capsule_name);
}

static void free_result(PyObject *capsule) { gir_result_free(result_in(capsule)); }

static PyObject *take_result(gir_result *result) {
  PyObject *capsule = result ? PyCapsule_New(result, capsule_name, free_result) : NULL;
  if (!capsule)
    gir_result_free(result);
  return capsule;
}

static int parse_result(PyObject *capsule, void *out) {
  return (*(gir_result **)out = result_in(capsule)) != NULL;
}

PyObject *library_analyze_cost(PyObject *module, PyObject *arguments) {
  (void)module;
  gir_subject subject = {0}, changed = {0};
  PyObject *dim_settings, *settings;
  if (!PyArg_ParseTuple(arguments, "O&O&O!O!", parse_subject, &subject, parse_subject, &changed,
                        &PyTuple_Type, &dim_settings, &PyTuple_Type, &settings))
    return NULL;
  library_call call = call_begin();
  gir_cost_options *options = call_require(&call, gir_cost_options_new());
  gir_bindings *dims = bindings_from(&call, dim_settings);
  for (setting at = {0}; next_setting(&at, &call, settings);)
    call.status = gir_cost_options_set(options, at.name, at.value, call.diags);
  gir_result *result = NULL;
  CALL_RUN(&call, gir_analyze_cost(&result, &subject, changed.path ? &changed : NULL, dims, options,
                                   call.diags));
  gir_bindings_free(dims);
  gir_cost_options_free(options);
  return call_finish(&call, take_result(result));
}

PyObject *library_analyze_memory(PyObject *module, PyObject *arguments) {
  (void)module;
  gir_subject subject = {0}, changed = {0};
  PyObject *settings;
  if (!PyArg_ParseTuple(arguments, "O&O&O!", parse_subject, &subject, parse_subject, &changed,
                        &PyTuple_Type, &settings))
    return NULL;
  library_call call = call_begin();
  gir_memory_options *options = call_require(&call, gir_memory_options_new());
  for (setting at = {0}; next_setting(&at, &call, settings);)
    call.status = gir_memory_options_set(options, at.name, at.value, call.diags);
  gir_result *result = NULL;
  CALL_RUN(&call, gir_analyze_memory(&result, &subject, changed.path ? &changed : NULL, options,
                                     call.diags));
  gir_memory_options_free(options);
  return call_finish(&call, take_result(result));
}

PyObject *library_print(PyObject *module, PyObject *arguments) {
  (void)module;
  gir_result *result;
  int format;
  if (!PyArg_ParseTuple(arguments, "O&i", parse_result, &result, &format))
    return NULL;
  library_call call = call_begin();
  char *text = NULL;
  CALL_RUN(&call, gir_result_print(&text, result, (gir_format)format, call.diags));
  return call_finish(&call, take_string(text));
}

PyObject *library_write(PyObject *module, PyObject *arguments) {
  (void)module;
  gir_result *result;
  int format;
  const char *path;
  if (!PyArg_ParseTuple(arguments, "O&iy", parse_result, &result, &format, &path))
    return NULL;
  library_call call = call_begin();
  CALL_RUN(&call, gir_result_write(result, (gir_format)format, path, call.diags));
  return call_finish(&call, NULL);
}

PyObject *library_check_budget(PyObject *module, PyObject *capsule) {
  (void)module;
  const gir_result *result = result_in(capsule);
  if (!result)
    return NULL;
  library_call call = call_begin();
  CALL_RUN(&call, gir_result_check_budget(result, call.diags));
  return call_finish(&call, NULL);
}

/* The log goes to sys.stderr, which a notebook shows under the cell. Ctrl-C may raise an exception
 * in that Python code, which is kept until the call returns. */
static void write_log(void *call, const char *text) {
  call_enter_python(call);
  PyObject *file = PyErr_Occurred() ? NULL : PySys_GetObject("stderr");
  if (file && file != Py_None)
    Py_DecRef(PyObject_CallMethod(file, "write", "N", string_from(text)));
  call_leave_python(call);
}

/* A pass named "O" stands for those of gopt -O. */
static gir_status add_pass(gir_pipeline *pipeline, const char *name, gir_diags *diags) {
  return strcmp(name, "O") == 0 ? gir_pipeline_add_optimizations(pipeline, diags)
                                : gir_pipeline_add(pipeline, name, diags);
}

PyObject *library_optimize(PyObject *module, PyObject *arguments) {
  (void)module;
  const char *input, *output;
  PyObject *passes, *dim_settings, *settings;
  int stats, times, graphs, verbose;
  if (!PyArg_ParseTuple(arguments, "yyO!O!O!pppp", &input, &output, &PyTuple_Type, &passes,
                        &PyTuple_Type, &dim_settings, &PyTuple_Type, &settings, &stats, &times,
                        &graphs, &verbose))
    return NULL;
  library_call call = call_begin();
  gir_pipeline *pipeline = call_require(&call, gir_pipeline_new());
  gir_bindings *dims = bindings_from(&call, dim_settings);
  for (setting at = {0}; next_setting(&at, &call, passes);)
    call.status = add_pass(pipeline, at.name, call.diags);
  for (setting at = {0}; next_setting(&at, &call, settings);)
    call.status = gir_pipeline_set_option(pipeline, at.name, at.value, call.diags);
  if (pipeline) {
    int topics =
        (stats ? GIR_LOG_STATS : 0) | (times ? GIR_LOG_TIMES : 0) | (graphs ? GIR_LOG_GRAPHS : 0);
    gir_pipeline_set_log(pipeline, (unsigned)topics, write_log, &call);
    gir_pipeline_set_verbose(pipeline, verbose);
  }
  CALL_RUN(&call, gir_pipeline_run_file(pipeline, input, dims, output, call.diags));
  gir_bindings_free(dims);
  gir_pipeline_free(pipeline);
  return call_finish(&call, NULL);
}

/* An array is its name, its dtype, the bytes of its shape as int64_t, and those of its elements. */
static gir_status add_input(gir_inputs *inputs, PyObject *array, gir_diags *diags) {
  const char *name, *dtype;
  const int64_t *shape;
  const void *elements;
  Py_ssize_t shape_bytes, element_bytes;
  if (!PyArg_ParseTuple(array, "ssy#y#", &name, &dtype, &shape, &shape_bytes, &elements,
                        &element_bytes))
    return GIR_ERROR;
  return gir_inputs_add(inputs, name, dtype, shape, (size_t)shape_bytes / sizeof *shape, elements,
                        diags);
}

static PyObject *output_from(const gir_run *run, size_t index) {
  const gir_graph *graph = gir_run_graph(run);
  gir_value value = gir_graph_output(graph, index);
  PyObject *shape = PyList_New(0);
  for (size_t axis = 0; shape && axis < gir_value_rank(graph, value); axis++)
    append_item(&shape, PyLong_FromLongLong(gir_value_extent(graph, value, axis)));
  return Py_BuildValue("NsNN", string_from(gir_graph_output_name(graph, index)),
                       gir_value_dtype_name(graph, value), shape,
                       PyByteArray_FromStringAndSize(gir_run_output(run, index),
                                                     (Py_ssize_t)gir_run_output_size(run, index)));
}

static PyObject *outputs_from(const gir_run *run) {
  PyObject *list = PyList_New(0);
  for (size_t i = 0; list && i < gir_graph_output_count(gir_run_graph(run)); i++)
    append_item(&list, output_from(run, i));
  return list;
}

PyObject *library_run(PyObject *module, PyObject *arguments) {
  (void)module;
  const char *path, *device;
  PyObject *arrays, *dim_settings;
  long long seed; /* This is negative if there is none. */
  Py_ssize_t threads;
  if (!PyArg_ParseTuple(arguments, "yO!O!Lsn", &path, &PyTuple_Type, &arrays, &PyTuple_Type,
                        &dim_settings, &seed, &device, &threads))
    return NULL;
  library_call call = call_begin();
  gir_inputs *inputs = call_require(&call, gir_inputs_new());
  gir_bindings *dims = bindings_from(&call, dim_settings);
  for (Py_ssize_t i = 0; call.status == GIR_OK && i < PyTuple_Size(arrays); i++)
    call.status = add_input(inputs, PyTuple_GetItem(arrays, i), call.diags);
  if (inputs && seed >= 0)
    gir_inputs_set_seed(inputs, (uint64_t)seed);
  gir_run *run = NULL;
  CALL_RUN(&call, gir_run_open(&run, path, inputs, dims, device, (size_t)threads, call.diags));
  CALL_RUN(&call, gir_run_execute(run, call.diags));
  PyObject *outputs = call.status == GIR_OK ? outputs_from(run) : NULL;
  gir_run_free(run);
  gir_bindings_free(dims);
  gir_inputs_free(inputs);
  return call_finish(&call, outputs);
}
