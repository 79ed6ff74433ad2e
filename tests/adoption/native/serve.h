#pragma once

/// Serves the packaged Scaler on two interpreters at once, and prints the totals of its rows.
/// Returns an exit status.
extern "C" int servePackage(const char* path);
