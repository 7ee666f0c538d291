# A module for tests only: src/runtime/ with SQL functions that call it.  It is never installed.
MODULE_big = runtime_test
OBJS = runtime_test.o block.o installed.o segment.o shared.o stats.o timeout.o wait.o
VPATH := $(dir $(firstword $(MAKEFILE_LIST)))
PG_CPPFLAGS = -I$(srcdir)/../../src

# Use this module's copies of the symbols that bhj and libc also have.
SHLIB_LINK = -lzstd -Wl,-Bsymbolic
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

vpath %.c $(srcdir)/../../src/runtime
