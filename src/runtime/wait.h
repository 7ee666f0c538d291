/*
 * wait.h
 *	  The wait events that pg_stat_activity shows for bhj.
 */
#ifndef BHJ_WAIT_H
#define BHJ_WAIT_H

typedef enum BhjWait
{
	BHJ_WAIT_BROADCAST, /* for other participants to collect or build a broadcast */
	BHJ_WAIT_VARIABLE,	/* for another connection to load a broadcast variable */
	BHJ_NUM_WAITS
} BhjWait;

/* The wait_event_info to pass to core.  The first call may take an LWLock. */
extern uint32 bhj_wait_event(BhjWait wait);

#endif
