EXTENSION = bhj
EXTVERSION = 1.0.0
MODULE_big = bhj
DATA = bhj--1.0.sql
PGFILEDESC = "bhj - broadcast hash join"

# Files of the source tree, which is not the current directory in a VPATH build.
source := $(dir $(firstword $(MAKEFILE_LIST)))
files = $(sort $(patsubst $(source)%,%,$(wildcard $(addprefix $(source),$(1)))))

OBJS = $(patsubst %.c,%.o,$(call files,src/*.c src/*/*.c src/*/*/*.c))
PG_CPPFLAGS = -I$(srcdir:/=)/src
PG_CFLAGS = -MMD -MP
SHLIB_LINK = -lzstd
EXTRA_CLEAN = $(OBJS:.o=.d) tmp_build

stems = $(basename $(notdir $(call files,$(1))))
REGRESS = setup $(filter-out setup,$(call stems,sql/*.sql))
ISOLATION = $(call stems,test/isolation/specs/*.spec)
ISOLATION_OPTS = --inputdir=$(srcdir)/test/isolation --load-extension=bhj

# Nothing here is called from compiled expressions, so bitcode has no use.
override with_llvm = no

PG_CONFIG ?= pg_config

# These goals do their own set-up, so they must work before PostgreSQL is installed.
STANDALONE = test test-citus test-coverage demo bench dist
STANDALONE += fuzz sqlsmith core-regress faults soak

ifneq ($(filter-out $(STANDALONE),$(or $(MAKECMDGOALS),all)),)
PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error PostgreSQL's development files were not found; install them (test/need does) or set PG_CONFIG)
endif
include $(PGXS)

# PGXS does not track headers.
-include $(OBJS:.o=.d)

# The hot loops are a few instructions long.
$(OBJS): CFLAGS += $(CFLAGS_UNROLL_LOOPS)

$(OBJS): | directories
.PHONY: directories
directories:
	@$(MKDIR_P) $(sort $(dir $(OBJS)))

installcheck: export PGOPTIONS += -c session_preload_libraries=bhj
endif

.PHONY: $(STANDALONE) packages
export PG_CONFIG

packages:
	@test/need

test: packages
	@test/run $(TESTS)

test-citus: packages
	@BHJ_REQUIRE_CITUS=1 test/run test/citus

test-coverage:
	@test/need gcovr
	@test/coverage $(TESTS)

demo: packages
	@test/bench/demo $(DEMO)

bench: packages
	@test/bench/run $(BENCH)

fuzz: packages
	@test/fuzz/run --queries 200000 $(FUZZ)

sqlsmith:
	@test/need sqlsmith
	@test/fuzz/sqlsmith $(SQLSMITH)

core-regress: packages
	@test/fuzz/core-regress "$(PG_SOURCE)"

faults: packages
	@test/stress/faults.py $(FAULTS)

soak: packages
	@test/stress/soak.py $(SOAK)

dist:
	git archive --prefix=$(EXTENSION)-$(EXTVERSION)/ -o $(EXTENSION)-$(EXTVERSION).zip HEAD
