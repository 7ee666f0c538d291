/*
 * wait.c
 *	  Names bhj's wait events, where the server allows it.
 */
#include "postgres.h"

#include "utils/wait_event.h"

#include "compat.h"
#include "runtime/wait.h"

static const char *const names[BHJ_NUM_WAITS] = {
	[BHJ_WAIT_BROADCAST] = "BhjBroadcast",
	[BHJ_WAIT_VARIABLE] = "BhjVariable",
};

uint32
bhj_wait_event(BhjWait wait)
{
	static uint32 events[BHJ_NUM_WAITS];

	if (events[wait] == 0)
		events[wait] = WaitEventExtensionNew(names[wait]);
	return events[wait];
}
