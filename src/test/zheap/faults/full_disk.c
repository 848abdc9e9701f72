/*-------------------------------------------------------------------------
 *
 * full_disk.c
 *	  A library for LD_PRELOAD that makes a directory behave as if it were full.
 *
 * The variables FULL_DISK_BLOCKS and FULL_DISK_INODES each name a symbolic
 * link.  While the first exists, no file under its target can grow.  While
 * the second exists, none can be created there.  Overwriting always works.
 *
 * Each function passes the call on to a sibling that the server does not use
 * for its files.  This needs Linux.
 *
 * IDENTIFICATION
 *	  src/test/zheap/faults/full_disk.c
 *
 *-------------------------------------------------------------------------
 */

/* The checked variants are inline functions, which we could not define. */
#undef _FORTIFY_SOURCE

#include "c.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define BLOCKS	"FULL_DISK_BLOCKS"
#define INODES	"FULL_DISK_INODES"

/* Has the file or directory run out of the resource?  Sets errno if so. */
static bool
lacks(const char *resource, const char *path)
{
	const char *link = getenv(resource);
	char		full[PATH_MAX];
	char		real[PATH_MAX];
	int			saved_errno = errno;
	bool		result = false;

	if (link != NULL && realpath(link, full) != NULL && realpath(path, real) != NULL)
	{
		size_t		length = strlen(full);

		result = strncmp(real, full, length) == 0 &&
			(real[length] == '/' || real[length] == '\0');
	}
	errno = result ? ENOSPC : saved_errno;
	return result;
}

static bool
cannot_create(const char *path)
{
	const char *slash = strrchr(path, '/');
	char		parent[PATH_MAX] = ".";
	size_t		length = slash != NULL ? slash - path : 0;

	if (length > 0 && length < sizeof(parent))
	{
		memcpy(parent, path, length);
		parent[length] = '\0';
	}
	return access(path, F_OK) != 0 && lacks(INODES, parent);
}

/* A negative offset stands for the file's position. */
static bool
cannot_write(int fd, off_t offset, size_t length)
{
	struct stat status;
	char		path[32] = "/proc/self/fd/";
	char	   *end = path + strlen(path);
	int			scale = 1;

	if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
		return false;
	if (offset < 0)
		offset = lseek(fd, 0, SEEK_CUR);
	if (offset + (off_t) length <= status.st_size)
		return false;

	/* snprintf() would be PostgreSQL's, which not every program has. */
	while (fd / scale >= 10)
		scale *= 10;
	for (; scale > 0; scale /= 10)
		*end++ = (char) ('0' + fd / scale % 10);
	return lacks(BLOCKS, path);
}

/* The C library has reserved names for the parameters. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

PGDLLEXPORT int
open(const char *path, int flags,...)
{
	mode_t		mode = 0;

	if (flags & O_CREAT)
	{
		va_list		args;

		va_start(args, flags);
		mode = va_arg(args, mode_t);
		va_end(args);
		if (cannot_create(path))
			return -1;
	}
	return openat(AT_FDCWD, path, flags, mode);
}

PGDLLEXPORT int
mkdir(const char *path, mode_t mode)
{
	return cannot_create(path) ? -1 : mkdirat(AT_FDCWD, path, mode);
}

PGDLLEXPORT ssize_t
write(int fd, const void *data, size_t length)
{
	struct iovec part = {unconstify(void *, data), length};

	return cannot_write(fd, -1, length) ? -1 : writev(fd, &part, 1);
}

PGDLLEXPORT ssize_t
pwritev(int fd, const struct iovec *parts, int count, off_t offset)
{
	size_t		length = 0;

	for (int i = 0; i < count; i++)
		length += parts[i].iov_len;
	return cannot_write(fd, offset, length) ? -1 : pwritev2(fd, parts, count, offset, 0);
}

PGDLLEXPORT ssize_t
pwrite(int fd, const void *data, size_t length, off_t offset)
{
	struct iovec part = {unconstify(void *, data), length};

	return pwritev(fd, &part, 1, offset);
}

PGDLLEXPORT int
posix_fallocate(int fd, off_t offset, off_t length)
{
	if (cannot_write(fd, offset, length))
		return ENOSPC;
	return ftruncate(fd, Max(offset + length, lseek(fd, 0, SEEK_END))) == 0 ? 0 : errno;
}

/* The C library's own writes do not come our way, so redirect the stream. */
PGDLLEXPORT FILE *
fopen(const char *path, const char *mode)
{
	FILE	   *(*next) (const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
	FILE	   *file;

	if (mode[0] == 'w' && cannot_create(path))
		return NULL;
	file = next(path, mode);
	if (file != NULL && mode[0] == 'w' && lacks(BLOCKS, path))
		file = freopen("/dev/full", mode, file);
	return file;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
