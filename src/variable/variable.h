/*
 * variable.h
 *	  Opens the built tables of broadcast variables.
 */
#ifndef BHJ_VARIABLE_H
#define BHJ_VARIABLE_H

#include "table/table.h"
#include "variable/catalog.h"

/*
 * Returns the table that holds all that the snapshot sees in the variable, but for rows with a null
 * key.  It stays valid until the context "user" is reset or deleted, and is not to be released.
 * Privileges and row security are the caller's to check.
 *
 * Returns NULL if the rows might change, or are more than bhj.max_broadcast_size allows.  The
 * caller must then read the relation itself.
 */
extern BhjTable *bhj_variable_open(const BhjVariable *variable, Snapshot snapshot,
								   MemoryContext user);

/* Builds the table ahead of its first use.  Returns false if it is too large. */
extern bool bhj_variable_preload(const BhjVariable *variable, Snapshot snapshot);
extern void bhj_variable_unload(Oid relation);

/* The table's size when it was last built, or 0. */
extern Size bhj_variable_size(Oid relation);

/* The size of the largest table that can be cached. */
extern Size bhj_variable_size_limit(void);

extern void bhj_install_variable_hooks(void);

/* Changes when a transaction ends or a subtransaction aborts. */
extern uint32 bhj_transaction_epoch;

#endif
