"""The conversions that interpreter/marshal.cpp leaves to Python."""
