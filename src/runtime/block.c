/*
 * block.c
 *	  Compressed, checksummed blocks in core's temporary files.
 *
 * A block is written as one or more pieces, each with a header and compressed by itself.  That
 * bounds the scratch memory and the time between checks for interrupts, however long the block is.
 * Headers are checksummed whatever bhj.checksum says, so a damaged length is never acted on.
 */
#include "postgres.h"

#include <zstd.h>

#include "miscadmin.h"
#include "port/pg_crc32c.h"

#include "runtime/block.h"
#include "settings.h"

/* Every piece but a block's last holds this many of the block's bytes. */
#define PIECE_SIZE ((Size) 256 * 1024)

/* Shorter pieces do not repay the cost of starting zstd. */
#define MIN_COMPRESSED_PIECE 128

/* Spill files are read once and soon, so speed counts for more than size. */
#define COMPRESSION_LEVEL (-1)

typedef struct PieceHeader
{
	uint64 remaining; /* the block's bytes in this piece and those after it */
	uint32 stored;	  /* bytes that follow; compressed if fewer than the piece's length */
	uint32 has_data_crc;
	pg_crc32c data_crc;	  /* of the stored bytes */
	pg_crc32c header_crc; /* of the fields above */
} PieceHeader;

/* These last as long as the process, so that no error can leak them. */
static ZSTD_CCtx *compressor = NULL;
static ZSTD_DCtx *decompressor = NULL;

static pg_crc32c
checksum(const void *data, Size length)
{
	pg_crc32c crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, data, length);
	FIN_CRC32C(crc);
	return crc;
}

static pg_crc32c
header_checksum(const PieceHeader *header)
{
	return checksum(header, offsetof(PieceHeader, header_crc));
}

/* Returns the compressed length, or the given one if the bytes are to be stored as they are. */
static Size
compress_piece(const char *data, Size length, char *scratch)
{
	size_t result;

	if (scratch == NULL || length < MIN_COMPRESSED_PIECE)
		return length;
	if (compressor == NULL && (compressor = ZSTD_createCCtx()) == NULL)
		return length;

	result = ZSTD_compressCCtx(compressor, scratch, length - 1, data, length, COMPRESSION_LEVEL);
	return ZSTD_isError(result) ? length : result;
}

Size
bhj_block_write(BufFile *file, const void *data, Size length, bool compress)
{
	char *scratch = compress ? palloc(Min(length, PIECE_SIZE)) : NULL;
	Size done = 0;
	Size written = 0;

	do
	{
		char *piece = (char *) data + done;
		Size piece_length = Min(length - done, PIECE_SIZE);
		PieceHeader header = {.remaining = length - done, .has_data_crc = bhj_checksum};

		CHECK_FOR_INTERRUPTS();

		header.stored = compress_piece(piece, piece_length, scratch);
		if (header.stored < piece_length)
			piece = scratch;
		if (header.has_data_crc)
			header.data_crc = checksum(piece, header.stored);
		header.header_crc = header_checksum(&header);

		BufFileWrite(file, &header, sizeof(header));
		BufFileWrite(file, piece, header.stored);
		done += piece_length;
		written += sizeof(header) + header.stored;
	} while (done < length);

	if (scratch != NULL)
		pfree(scratch);
	return written;
}

#define report_damage(detail)                                                                      \
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),                                                \
			errmsg("invalid block in temporary file of broadcast hash join"), errdetail(detail),   \
			errhint("Check the storage that holds temporary files."))

/* Reads all of the bytes, or returns false if there are none and the file may end here. */
static bool
read_bytes(BufFile *file, void *into, Size length, bool may_end)
{
	Size found = BufFileRead(file, into, length);

	if (found == 0 && may_end)
		return false;
	if (found != length)
		report_damage("The file ends in the middle of a block.");
	return true;
}

static bool
read_header(BufFile *file, PieceHeader *header, bool may_end)
{
	if (!read_bytes(file, header, sizeof(PieceHeader), may_end))
		return false;
	if (!EQ_CRC32C(header->header_crc, header_checksum(header)) ||
		header->stored > Min(header->remaining, PIECE_SIZE))
		report_damage("The header of the block is damaged.");
	return true;
}

static void
read_stored(BufFile *file, const PieceHeader *header, char *into)
{
	read_bytes(file, into, header->stored, false);
	if (header->has_data_crc && !EQ_CRC32C(header->data_crc, checksum(into, header->stored)))
		report_damage("The block does not match its checksum.");
}

static void
decompress_piece(const char *stored, Size stored_length, char *into, Size length)
{
	if (decompressor == NULL && (decompressor = ZSTD_createDCtx()) == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"),
				errdetail("Failed while creating a zstd decompression context."));

	if (ZSTD_decompressDCtx(decompressor, into, length, stored, stored_length) != length)
		report_damage("The block could not be decompressed.");
}

void *
bhj_block_read(BufFile *file, Size *length)
{
	PieceHeader header;
	char *block;
	char *scratch = NULL;
	Size done = 0;

	*length = 0;
	if (!read_header(file, &header, true))
		return NULL;
	*length = header.remaining;
	block = palloc_extended(*length, MCXT_ALLOC_HUGE);

	for (;;)
	{
		Size piece_length = Min(header.remaining, PIECE_SIZE);

		CHECK_FOR_INTERRUPTS();

		if (header.stored == piece_length)
			read_stored(file, &header, block + done);
		else
		{
			/* No later piece is longer than this one. */
			if (scratch == NULL)
				scratch = palloc(piece_length);
			read_stored(file, &header, scratch);
			decompress_piece(scratch, header.stored, block + done, piece_length);
		}

		done += piece_length;
		if (done == *length)
			break;
		read_header(file, &header, false);
		if (header.remaining != *length - done)
			report_damage("The pieces of the block are out of order.");
	}

	if (scratch != NULL)
		pfree(scratch);
	return block;
}
