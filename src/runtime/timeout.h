/*
 * timeout.h
 *	  Runs work under bhj.broadcast_timeout.
 */
#ifndef BHJ_TIMEOUT_H
#define BHJ_TIMEOUT_H

typedef struct BhjTimedWork
{
	void (*run)(void *arg);

	/* For the error message: what was being broadcast, and how many rows it had given. */
	const char *(*relation)(void *arg);
	uint64 (*rows)(void *arg);

	void *arg;
} BhjTimedWork;

/* Calls work->run, and raises ERRCODE_QUERY_CANCELED if it takes too long.  Calls may nest. */
extern void bhj_run_with_timeout(const BhjTimedWork *work);

#endif
