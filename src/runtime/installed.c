/*
 * installed.c
 *	  Whether the extension exists in this database.
 *
 * Only recent minor releases have a catalog cache, and so invalidations, for pg_extension.  The
 * extension's functions come and go with it, so the answer is kept until pg_proc changes.
 */
#include "postgres.h"

#include "catalog/pg_namespace.h"
#include "commands/extension.h"
#include "utils/inval.h"
#include "utils/syscache.h"

#include "runtime/installed.h"

/* Counted rather than flagged, so that a change that arrives during the look-up is not lost. */
static uint64 changes = 1;

static void
note_change(Datum arg, int cache, uint32 hash)
{
	changes++;
}

bool
bhj_is_installed(void)
{
	static bool registered = false;
	static uint64 changes_seen = 0;
	static bool installed;

	if (unlikely(changes_seen != changes))
	{
		uint64 changes_before = changes;

		if (!registered)
		{
			CacheRegisterSyscacheCallback(PROCOID, note_change, (Datum) 0);
			registered = true;
		}
		installed = OidIsValid(get_extension_oid(BHJ_EXTENSION_NAME, true));
		changes_seen = changes_before;
	}
	return installed;
}

void
bhj_announce_installation_change(void)
{
	/* Core drops all plans when a schema changes.  Rollbacks and standbys replay this too. */
	CacheInvalidateCatalog(NamespaceRelationId);
}
