// multipy's C++ interface (torch::deploy), over pyplex. docs/reference/multipy.md lists the
// differences. Each class has native(), which gives the pyplex object behind it.
#pragma once

#include <multipy/runtime/Exception.h>
#include <multipy/runtime/interpreter.h>
#include <multipy/runtime/manager.h>
#include <multipy/runtime/method_wrapper.h>
#include <multipy/runtime/noop_environment.h>
#include <multipy/runtime/obj.h>
#include <multipy/runtime/package.h>
#include <multipy/runtime/replicated_obj.h>
#include <multipy/runtime/session.h>

// The layer needs none of these. Programs written for multipy count on getting them from here.
#include <ATen/ATen.h>
#include <c10/util/irange.h>
#include <torch/csrc/jit/serialization/import.h>

#include <cassert>
#include <fstream>
#include <functional>
#include <iostream>
#include <thread>
