/*
 * block.h
 *	  Compressed, checksummed blocks in core's temporary files.
 */
#ifndef BHJ_BLOCK_H
#define BHJ_BLOCK_H

#include "storage/buffile.h"

/* Appends one block of any length.  Returns its size on disk. */
extern Size bhj_block_write(BufFile *file, const void *data, Size length, bool compress);

/*
 * Returns the next block, palloc'd, or NULL at the end.  Damage raises ERRCODE_DATA_CORRUPTED.
 * A file cut exactly between two blocks looks whole: only the caller's count can tell.
 */
extern void *bhj_block_read(BufFile *file, Size *length);

#endif
