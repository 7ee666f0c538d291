/*
 * settings.h
 *	  The bhj.* settings.  Sizes are in kB and times in ms.
 */
#ifndef BHJ_SETTINGS_H
#define BHJ_SETTINGS_H

extern bool bhj_enable;
extern bool bhj_force;
extern bool bhj_adaptive;
extern int bhj_broadcast_threshold;
extern int bhj_max_broadcast_size;
extern int bhj_broadcast_timeout;
extern char *bhj_hints;
extern int bhj_block_size;
extern bool bhj_compress;
extern bool bhj_checksum;
extern int bhj_variable_cache_size;

extern void bhj_define_settings(void);

static inline Size
bhj_kb_to_bytes(int kilobytes)
{
	return (Size) Max(kilobytes, 0) * 1024;
}

#endif
