/*
 * settings.c
 *	  Defines the bhj.* settings.
 */
#include "postgres.h"

#include <limits.h>

#include "utils/guc.h"
#include "utils/plancache.h"

#include "settings.h"

bool bhj_enable = true;
bool bhj_force = false;
bool bhj_adaptive = true;
int bhj_broadcast_threshold = 10 * 1024;
int bhj_max_broadcast_size = 1024 * 1024;
int bhj_broadcast_timeout = 0;
char *bhj_hints = NULL;
int bhj_block_size = 4 * 1024;
bool bhj_compress = true;
bool bhj_checksum = true;
int bhj_variable_cache_size = 256 * 1024;

/* Core keeps cached plans when a planner setting changes; ours must take effect. */
static void
replan_if(bool changed)
{
	if (changed)
		ResetPlanCache();
}

static void
assign_enable(bool value, void *extra)
{
	replan_if(value != bhj_enable);
}

static void
assign_force(bool value, void *extra)
{
	replan_if(value != bhj_force);
}

static void
assign_threshold(int value, void *extra)
{
	replan_if(value != bhj_broadcast_threshold);
}

static void
assign_max_size(int value, void *extra)
{
	replan_if(value != bhj_max_broadcast_size);
}

static void
assign_hints(const char *value, void *extra)
{
	replan_if(bhj_hints != NULL && value != NULL && strcmp(value, bhj_hints) != 0);
}

void
bhj_define_settings(void)
{
	DefineCustomBoolVariable("bhj.enable", "Enables the planner's use of broadcast hash joins.",
							 NULL, &bhj_enable, true, PGC_USERSET, GUC_EXPLAIN, NULL, assign_enable,
							 NULL);
	DefineCustomBoolVariable("bhj.force", "Chooses a broadcast hash join wherever it is legal.",
							 "For tests: cost, threshold and statistics are ignored.", &bhj_force,
							 false, PGC_USERSET, GUC_EXPLAIN, NULL, assign_force, NULL);
	DefineCustomIntVariable(
		"bhj.broadcast_threshold",
		"Sets the largest estimated build side that is broadcast without a hint.",
		"-1 means that only hinted joins are broadcast.", &bhj_broadcast_threshold, 10 * 1024, -1,
		MAX_KILOBYTES, PGC_USERSET, GUC_UNIT_KB | GUC_EXPLAIN, NULL, assign_threshold, NULL);
	DefineCustomIntVariable("bhj.max_broadcast_size", "Sets the maximum size of any one broadcast.",
							"This also limits hinted joins and broadcast variables.",
							&bhj_max_broadcast_size, 1024 * 1024, 64, MAX_KILOBYTES, PGC_SUSET,
							GUC_UNIT_KB | GUC_EXPLAIN, NULL, assign_max_size, NULL);
	DefineCustomBoolVariable("bhj.adaptive",
							 "Switches to a partitioned join when a build side outgrows its limit.",
							 "When off, such a join raises an error.", &bhj_adaptive, true,
							 PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomIntVariable("bhj.broadcast_timeout",
							"Sets the maximum time allowed to collect and build a broadcast.",
							"0 disables the timeout.", &bhj_broadcast_timeout, 0, 0, INT_MAX,
							PGC_USERSET, GUC_UNIT_MS | GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomStringVariable("bhj.hints", "Sets join hints that apply to every statement.",
							   "For statements whose text cannot carry a comment.", &bhj_hints, "",
							   PGC_USERSET, GUC_EXPLAIN, NULL, assign_hints, NULL);
	DefineCustomIntVariable(
		"bhj.block_size", "Sets the size of the blocks written to temporary files.",
		"Blocks are made smaller where the memory limit requires it.", &bhj_block_size, 4 * 1024, 8,
		256 * 1024, PGC_USERSET, GUC_UNIT_KB | GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomBoolVariable("bhj.compress", "Compresses blocks with zstd.", NULL, &bhj_compress,
							 true, PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomBoolVariable("bhj.checksum", "Protects blocks with a CRC-32C checksum.", NULL,
							 &bhj_checksum, true, PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomIntVariable("bhj.variable_cache_size",
							"Sets the shared memory that all broadcast variables may use together.",
							NULL, &bhj_variable_cache_size, 256 * 1024, 0, MAX_KILOBYTES,
							PGC_SIGHUP, GUC_UNIT_KB | GUC_EXPLAIN, NULL, NULL, NULL);

	MarkGUCPrefixReserved("bhj");
}
