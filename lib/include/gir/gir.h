/* The whole public API of libgir.
 *
 * Out parameters come first and belong to the caller; returned pointers are
 * borrowed from the object they came from. Every _free accepts NULL. The library has no global
 * state, and never prints or exits. A graph, and the graphs and results made from it, serve one
 * thread at a time. */
#ifndef GIR_GIR_H
#define GIR_GIR_H

#include <gir/builder.h>
#include <gir/core.h>
#include <gir/cost.h>
#include <gir/devices.h>
#include <gir/graph.h>
#include <gir/inspect.h>
#include <gir/json.h>
#include <gir/measure.h>
#include <gir/option.h>
#include <gir/pass.h>
#include <gir/pipeline.h>
#include <gir/report.h>
#include <gir/result.h>
#include <gir/run.h>
#include <gir/sharding.h>
#include <gir/trace.h>

#endif
