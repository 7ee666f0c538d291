EXTENSION = bhj
MODULE_big = bhj
DATA = bhj--1.0.sql
PGFILEDESC = "bhj - broadcast hash join"

OBJS = $(patsubst %.c,%.o,$(sort $(wildcard src/*.c src/*/*.c)))
PG_CPPFLAGS = -I$(srcdir)/src
PG_CFLAGS = -MMD -MP
SHLIB_LINK = -lzstd
EXTRA_CLEAN = $(OBJS:.o=.d)

# Nothing here is called from compiled expressions, so bitcode has no use.
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

# PGXS does not track headers.
-include $(OBJS:.o=.d)
