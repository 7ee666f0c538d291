/*
 * swap.h
 *	  Files of blocks that hold the variables which are not in memory.
 *
 * A file is known by a number, and lasts until it is removed or the server restarts.  The table
 * can always be built again, so a failure to read or write one is logged and returned as false.
 */
#ifndef BHJ_SWAP_H
#define BHJ_SWAP_H

extern bool bhj_swap_write(uint32 number, const void *table, Size size, Size *disk_bytes);
extern bool bhj_swap_read(uint32 number, void *table, Size size);
extern void bhj_swap_remove(uint32 number);

#endif
