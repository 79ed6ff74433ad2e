"""The programs that the benchmark starts. ../workers.py has the commands that they obey."""
