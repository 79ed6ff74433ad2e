target_sources(pyplex PRIVATE dtype.cpp errors.cpp outputs.cpp tensor.cpp tensor_dlpack.cpp
                              tensor_layout.cpp value.cpp value_printing.cpp)
