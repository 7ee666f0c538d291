/*
 * installed.h
 *	  Whether the extension exists in this database.
 */
#ifndef BHJ_INSTALLED_H
#define BHJ_INSTALLED_H

#define BHJ_EXTENSION_NAME "bhj"

/* Cheap enough for every planned join.  Call it inside a transaction. */
extern bool bhj_is_installed(void);

/* Has every connection make its cached plans again, as the extension is created or dropped. */
extern void bhj_announce_installation_change(void);

#endif
