/*
 * stats.h
 *	  Cumulative counts for each database, behind the view bhj.stats.
 */
#ifndef BHJ_STATS_H
#define BHJ_STATS_H

extern void bhj_stats_count_broadcast(uint64 bytes);
extern void bhj_stats_count_fallback(void);
extern void bhj_stats_count_timeout(void);

#endif
