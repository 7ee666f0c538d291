/*
 * segment.h
 *	  Dynamic shared memory that may be refused, within bhj's share of it.
 */
#ifndef BHJ_SEGMENT_H
#define BHJ_SEGMENT_H

#include "storage/dsm.h"

/*
 * Like dsm_create, but returns NULL if the memory or a slot cannot be had, or if PostgreSQL would
 * be left less than half of either.  The mapping belongs to the current resource owner.
 */
extern dsm_segment *bhj_segment_create(Size size);

/* About how many bytes all of bhj's segments may have together. */
extern Size bhj_segment_share(void);

/* Like dsm_attach, for a segment that is known to exist and is not yet mapped in this process. */
extern dsm_segment *bhj_segment_attach(dsm_handle handle);

/* Keep a segment alive while nobody maps it.  Unpinning is safe in an on_dsm_detach callback. */
extern void bhj_segment_pin(dsm_segment *segment);
extern void bhj_segment_unpin(dsm_handle handle);

#endif
