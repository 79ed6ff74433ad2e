// The whole pyplex API. It needs C++17, and no Python or torch header. See docs/reference/api.md.
#pragma once

#include <pyplex/batcher.h>
#include <pyplex/cancellation.h>
#include <pyplex/diagnostics.h>
#include <pyplex/errors.h>
#include <pyplex/manager.h>
#include <pyplex/options.h>
#include <pyplex/outputs.h>
#include <pyplex/package.h>
#include <pyplex/replicated_obj.h>
#include <pyplex/session.h>
#include <pyplex/tensor.h>
#include <pyplex/value.h>
