/*
 * preload.h
 *	  Gets bhj loaded by the connections of the databases that have it.
 */
#ifndef BHJ_PRELOAD_H
#define BHJ_PRELOAD_H

/* Starts watching for the creation and removal of the extension. */
extern void bhj_install_preload_hooks(void);

#endif
