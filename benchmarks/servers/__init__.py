"""The HTTP peers. Each serves the package $BENCHMARK_PACKAGE at /v2/models/model/infer."""
