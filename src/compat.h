/*
 * compat.h
 *	  Every test of PG_VERSION_NUM, so that no other file has one.
 */
#ifndef BHJ_COMPAT_H
#define BHJ_COMPAT_H

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "bhj supports PostgreSQL 15 to 18"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

/* Before 17, all extensions share one wait event. */
#if PG_VERSION_NUM < 170000
#define WaitEventExtensionNew(name) ((void) (name), PG_WAIT_EXTENSION)
#endif

/* The record of a setting that exists.  15 does not export find_option. */
#include "utils/guc_tables.h"

static inline struct config_generic *
bhj_find_setting(const char *name)
{
#if PG_VERSION_NUM >= 160000
	return find_option(name, false, false, ERROR);
#else
	struct config_generic **setting = get_guc_variables();

	while (strcmp((*setting)->name, name) != 0)
		setting++;
	return *setting;
#endif
}

#endif
